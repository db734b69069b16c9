//! The channels of agents on other machines: signalling, and calls of the tools.

use airlock_remote::call::{LARGEST_CALL, PING};
use airlock_remote::cipher::Fault;
use serde::Deserialize;
use serde_json::json;

use super::link::{Call, Link};
use crate::operations::Desk;

const LONGEST_OFFER: usize = 4 << 10;

/// All that a client may say through the relay while it signals.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    offer: String,
}

pub async fn signal(desk: &Desk, link: &mut Link<'_>) -> Result<(), Fault> {
    let Signal { offer } = link.inbound.json().await?;
    if offer.len() > LONGEST_OFFER {
        return Err(Fault::Unfit);
    }
    let answer = link.go_direct(offer).await?;
    let lease = desk.operations.access()?.wing.direct_mcp.lease;
    link.outbound.send(&json!({"type": "signal", "answer": answer, "lease_seconds": lease.as_secs()})).await
}

pub async fn serve(desk: &Desk, Link { inbound, outbound }: &mut Link<'_>) -> Result<(), Fault> {
    inbound.opener.largest = LARGEST_CALL;
    loop {
        let Call { id, name, arguments } = inbound.json().await?;
        let calling = async { if name == PING { Ok(json!({})) } else { desk.call(&name, arguments).await } };
        // There is one call at a time, and closing the channel cancels it.
        tokio::select! {
            result = calling => outbound.answer(id, result).await?,
            early = inbound.json::<Call>() => return early.and(Err(Fault::Unfit)),
        }
    }
}
