//! What a `network` section grants, in words.

use airlock_proxy::{Credential, HostPattern, Mode, RequestRule};

use crate::language::{Network, RouteRule, value_of};

pub fn network_grants(network: &Network) -> Vec<String> {
    // No `..` here: a new key must be judged before it compiles. Those left out are weighed against weaker layers.
    let Network {
        domains,
        pinned,
        local_ports,
        ports: _,
        mode,
        without_agent_domains: _,
        agent_holds_key: _,
        published,
        upstream_proxy,
        extra_ca: _,
        routes,
    } = network;
    let mut grants: Vec<String> = domains
        .iter()
        .map(|domain| match &domain.value {
            HostPattern::Any => "reach every public host".to_owned(),
            host => format!("reach {host}"),
        })
        .collect();
    grants.extend(match value_of(mode) {
        Mode::Enforce => None,
        Mode::Observe => Some("reach every public host, on every port (mode: observe)".to_owned()),
        Mode::Ask => Some("ask you for other hosts (mode: ask)".to_owned()),
    });
    grants.extend(
        pinned
            .iter()
            .map(|(name, address)| format!("reach the address {} under the name {name}", address.value)),
    );
    grants.extend(local_ports.iter().map(|port| format!("reach port {} of this machine", port.value)));
    grants.extend(
        published.iter().map(|ports| format!("serve port {} of this machine's loopback", ports.value.0)),
    );
    grants.extend(upstream_proxy.iter().map(|choice| match &choice.value {
        Some(proxy) => format!("send its connections through the proxy {proxy}"),
        None => "go around your upstream proxy".to_owned(),
    }));
    grants.extend(routes.iter().map(|(host, route)| route_grant(host, &route.value)));
    grants
}

fn route_grant(host: &str, RouteRule { credential, requests, env: _ }: &RouteRule) -> String {
    let list =
        |rules: &[RequestRule]| format!("{:?}", rules.iter().map(ToString::to_string).collect::<Vec<_>>());
    let allowed = requests.allow.as_deref().map_or_else(|| "any request".to_owned(), list);
    let denied =
        if requests.deny.is_empty() { String::new() } else { format!(" but {}", list(&requests.deny)) };
    let place = match credential {
        Credential::Formatted { header, format, .. }
            if (&**header, &**format) != ("Authorization", "Bearer {}") =>
        {
            format!(" in the header {:?}", format!("{header}: {format}"))
        }
        Credential::Basic { header, user, .. } => {
            format!(" in the header {header}, as the password of {user:?}")
        }
        _ => String::new(),
    };
    format!("send the secret {} to {host}{place}, with {allowed}{denied}", credential.secret())
}
