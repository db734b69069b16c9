//! `airlock roost start`: identity, the directory, signalling, and a relay for ciphertext.

mod account;
mod built_in;
mod config;
mod db;
mod device;
mod directory;
mod door;
mod holder;
mod mcp;
mod metrics;
mod oauth;
mod pending;
mod provider;
mod refusal;
mod relay;
mod sign_in;
mod switchboard;

use std::sync::Arc;
use std::time::Duration;

use airlock_base::output::{print, print_notice};
use airlock_base::{Context, StateDir};
use airlock_policy::blueprint::egress::own_egress;
use airlock_policy::setting::Setting;
use airlock_proxy::Egress;
use airlock_remote::portal::entry::OneTimeLink;
use airlock_remote::portal::listen::{Address, Limits};
use airlock_remote::portal::tls::trusted_server;
use airlock_remote::portal::{listen, page};
use airlock_remote::static_key::StaticKey;
use axum::Router;
use axum::middleware::from_fn_with_state;

use self::built_in::BuiltIn;
use self::config::{ALLOWED, Config, parse_listen};
use self::db::Db;
use self::pending::Pending;
use self::refusal::Refusal;
use crate::Error;

/// Whoever has the link of a roost with no provider.
const SINGLE_USER: &str = "owner@localhost";
/// An MCP call can wait for as long as a lease lasts.
const LIMITS: Limits = Limits { connections: 1024, time: Duration::from_secs(16 * 60) };

/// What every request may need.
struct Roost {
    config: Config,
    /// What a single-user roost is reached by, and how its browsers sign in.
    scheme: &'static str,
    link: Option<OneTimeLink>,
    db: Db,
    egress: Egress,
    rates: door::Rates,
    board: switchboard::Switchboard,
    devices: Pending<device::Device>,
    codes: Pending<oauth::Code>,
    /// For the channels that it opens itself, for MCP over HTTP.
    key: StaticKey,
    metrics: metrics::Metrics,
}

type Shared = axum::extract::State<Arc<Roost>>;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.1)
    }
}

pub fn forget(state: &StateDir, email: &str) -> Result<(), Error> {
    Db::open(state)?.write_blocking(|db| db::accounts::forget(db, email))?;
    Ok(print(format_args!(
        "forgot {email}; they can sign in again unless the provider or {ALLOWED} keeps them out"
    ))?)
}

pub fn start(
    state: StateDir,
    listen: Option<String>,
    is_https: bool,
    wing: Option<String>,
) -> Result<(), Error> {
    page::check_built()?;
    state.prepare()?;
    let config = Config::read(&state)?;
    let address = listen.as_deref().map(parse_listen).transpose().map_err(Error::Refused)?;
    let address = address.or(config.listen).unwrap_or(Address::usual(is_https));
    check(&config, address, is_https).map_err(|refusal| Error::Refused(refusal.to_owned()))?;
    let alone = state.open("roost.lock")?;
    alone.try_lock().map_err(|error| {
        Error::Refused(format!(
            "cannot lock {}/roost.lock ({error}); stop the roost that runs there",
            state.path
        ))
    })?;
    let (listeners, address) = address.bind()?;
    let tls = is_https.then(|| trusted_server(&state, address).map(Arc::new)).transpose()?;
    let scheme = if is_https { "https" } else { "http" };
    let url = config.url.clone().unwrap_or_else(|| format!("{scheme}://{address}"));
    let roost = Arc::new(Roost {
        scheme,
        link: config
            .is_single_user()
            .then(|| OneTimeLink::new(url.clone()))
            .transpose()
            .context("make a token")?,
        db: Db::open(&state)?,
        egress: own_egress(&Setting::of_this_process()?)?,
        rates: door::Rates::new(),
        board: switchboard::Switchboard::new(),
        devices: Pending::new(device::LIFETIME),
        codes: Pending::new(oauth::CODE_LIFETIME),
        key: StaticKey::fresh()?,
        metrics: metrics::Metrics::default(),
        config,
    });
    roost.db.write_blocking(db::wings::remove_built_in)?;
    let built_in = wing.map(|name| BuiltIn::enrol(&state, &roost, name, url.clone())).transpose()?;
    airlock_sandbox::process::raise_own_limits().context("raise the roost's limits")?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()
        .context("start the roost's threads")?;
    let router = router(roost.clone());
    let serving = listen::serve(listeners, tls, router.clone(), LIMITS);
    let announce = || match &roost.link {
        Some(link) => link.print_first(),
        None => Ok(print(format_args!("serving {url} on {address}"))?),
    };
    runtime.spawn(door::forget_old_rates(roost.clone()));
    let served = match built_in {
        Some(wing) => wing.serve(runtime.handle(), router, serving, announce),
        None => Ok(runtime.block_on(listen::until_interrupted(serving, "serve the roost", announce))?),
    };
    runtime.shutdown_background();
    served
}

fn check(config: &Config, address: Address, is_https: bool) -> Result<(), &'static str> {
    let is_exposed = address.ip.is_some_and(|ip| !ip.is_loopback());
    match &config.url {
        None if is_exposed => Err(
            "with no provider in roost.yaml the roost listens only on loopback; reach it through an SSH tunnel",
        ),
        Some(_) if is_https => {
            Err("--https is for a roost with no provider; put this one behind a proxy that speaks TLS")
        }
        Some(url) if is_exposed && url.starts_with("http:") => {
            Err("a roost with an http `url` listens only on loopback; put it behind TLS")
        }
        Some(_) if config.allowed.is_none() => {
            print_notice(format_args!(
                "{ALLOWED} is not set, so everyone whom a provider vouches for can sign in"
            ));
            Ok(())
        }
        _ => Ok(()),
    }
}

fn router(roost: Arc<Roost>) -> Router {
    [
        sign_in::routes(),
        device::routes(),
        account::routes(),
        directory::routes(),
        switchboard::routes(),
        oauth::routes(),
        mcp::routes(),
    ]
    .into_iter()
    .fold(page::files(), Router::merge)
    .layer(from_fn_with_state(roost.clone(), door::admit))
    .merge(metrics::routes())
    .layer(from_fn_with_state(roost.clone(), door::bound))
    .with_state(roost)
}
