//! Tokens, gates and settings.

use d3pack_mock_hub::Origin;

use crate::*;

#[test]
fn the_token_goes_to_the_hub_and_not_to_storage() {
    for faults in [vec![], vec![Fault::NoApi]] {
        let world = World::with(faults);
        world.mock.inject(Fault::Gated { token: TOKEN.into() });
        let snapshot = world.signed_in().snapshot(REPO, "main").unwrap();
        world.fetch(&snapshot, WEIGHTS, None).unwrap();
        world.fetch(&snapshot, CONFIG, None).unwrap();
        let requests = world.mock.requests();
        assert!(requests.iter().any(|request| request.origin == Origin::Storage));
        for request in requests {
            assert_eq!(
                request.authorization,
                (request.origin == Origin::Hub).then(|| format!("Bearer {TOKEN}"))
            );
        }
    }
}

#[test]
fn a_gated_repository_says_where_to_ask() {
    let world = World::with([Fault::Gated { token: "hf_another".into() }]);
    let page = format!("{}/{REPO}", world.mock.endpoint());
    for (hub, advice) in [(world.hub(), "set HF_TOKEN"), (world.signed_in(), "your token")] {
        let snapshot = hub.snapshot(REPO, "main").unwrap();
        assert_fails(world.fetch(&snapshot, WEIGHTS, None), ErrorKind::Input, &["gated", &page, advice]);
    }
    world.mock.clear_faults();
    assert!(world.snapshot().files().is_some());
}

#[test]
fn refusals_are_not_retried_and_show_no_secret() {
    let echo = format!("bad {TOKEN} for /file?{SIGNATURE}");
    for (fault, kind, word) in [
        (
            reply(403, &[("X-Error-Code", "Other"), ("X-Error-Message", &echo)], ""),
            ErrorKind::Input,
            "bad [token] for /file",
        ),
        (reply(429, &[("X-Error-Code", "EgressLimitReached")], ""), ErrorKind::Environment, "allowance"),
        (Fault::Status(418), ErrorKind::Environment, "HTTP 418"),
        (reply(302, &[], ""), ErrorKind::Environment, "not a plain http"),
    ] {
        let world = World::with([fault]);
        assert_fails(world.signed_in().snapshot(REPO, "main"), kind, &[word]);
        assert_eq!(world.mock.requests().len(), 1);
    }
}

#[test]
fn a_fault_of_storage_names_its_origin_and_not_the_signed_url() {
    for fault in [Fault::Status(403), Fault::Status(404), Fault::Status(500), Fault::HangUp, Fault::Cut(0.0)]
    {
        let world = World::new();
        world.mock.inject_at(SIGNATURE, usize::MAX, fault);
        let fetched = world.fetch(&world.snapshot(), WEIGHTS, None);
        assert_fails(fetched, ErrorKind::Environment, &[WEIGHTS, world.mock.storage_endpoint()]);
        assert!(world.blobs().is_empty());
    }
}

#[test]
fn a_redirect_loop_ends() {
    let world = World::with([reply(307, &[("Location", "/again")], "")]);
    assert_fails(world.hub().snapshot(REPO, "main"), ErrorKind::Environment, &["redirects more than"]);
}

#[test]
fn unusable_settings_are_refused_without_being_shown() {
    let world = World::new();
    let address = world.mock.endpoint().trim_start_matches("http://");
    for endpoint in
        [address.into(), format!("http://me:{TOKEN}@{address}"), format!("http://{address}?{TOKEN}")]
    {
        assert_fails(Hub::new(Settings { endpoint, ..world.settings() }), ErrorKind::Input, &["HF_ENDPOINT"]);
    }
    let token = Some(format!("{TOKEN}\nmore"));
    assert_fails(Hub::new(Settings { token, ..world.settings() }), ErrorKind::Input, &["HF_TOKEN"]);
    let certificates = Some(world.source.path().join(CONFIG));
    assert_fails(
        Hub::new(Settings { certificates, ..world.settings() }),
        ErrorKind::Input,
        &["SSL_CERT_FILE"],
    );
}

#[test]
fn an_endpoint_may_end_in_a_slash_and_a_timeout_may_be_huge() {
    let world = World::new();
    let hub = world.hub_with(|settings| {
        settings.endpoint.push('/');
        settings.stall_timeout = Duration::MAX;
    });
    assert_eq!(hub.snapshot(REPO, "main").unwrap().commit(), COMMIT);
}

#[test]
fn an_expired_token_blocks_only_what_needs_one() {
    let world = World::with([Fault::ExpiredToken]);
    let hub = world.signed_in();
    world.fetch(&hub.snapshot(REPO, "main").unwrap(), WEIGHTS, None).unwrap();
    assert_eq!(world.mock.requests().iter().filter(|request| request.authorization.is_some()).count(), 1);
    for hub in [hub, world.signed_in()] {
        assert_fails(hub.snapshot("acme/private", "main"), ErrorKind::Input, &["may have expired"]);
    }
}
