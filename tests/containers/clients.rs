//! Docker's clients, Compose and Testcontainers work as they do with Docker.

use super::Docker;
use crate::harness::{Authority, HttpServer, RunExt, SECRET, TlsServer, User, wait_until};

#[test]
fn docker_runs_builds_executes_and_shows_logs() {
    Docker::each(|docker| {
        docker.write(
            "Dockerfile",
            &format!("FROM {}\nCOPY note /\nRUN cp note copy && chown 999 copy", docker.image()),
        );
        docker.write("note", "built");
        let outcome = docker.run(
            r#"echo piped | docker run --rm -i $IMAGE cat
            docker run --rm $IMAGE sh -c 'exit 7' || echo "status $?"
            docker run --rm $IMAGE misspelt 2>/tmp/error || echo "status $?"; grep -q 'misspelt.*not found' /tmp/error
            docker build -q -t mine . >/dev/null
            docker run -d --name a --memory 64m mine sh -c 'echo logged; exec sleep 1000' >/dev/null
            docker exec a sh -c 'cat copy; stat -c " by %u" copy'; docker logs a
            docker exec -t -u 999 a tty | tr -d '\r'
            docker cp -q a:/copy . && cat copy; echo
            docker stop -t 0 "$(docker run -d --pid host $IMAGE sleep 1000)" >/dev/null
            podman run --rm mine echo podman
            podman ps --format '{{.Names}}'"#,
        );
        assert_eq!(
            outcome.ok(),
            "piped\nstatus 7\nstatus 127\nbuilt by 999\nlogged\n/dev/pts/0\nbuilt\npodman\na"
        );
        assert_eq!(docker.read("copy"), "built");
    });
}

#[test]
fn compose_services_wait_for_health_checks_and_find_each_other_by_name() {
    Docker::each(|docker| {
        let image = docker.image();
        docker.write("Dockerfile", &format!("FROM {image}"));
        docker.write("site/index.html", "served by web\n");
        docker.write(
            "compose.yaml",
            &format!(
                "services:
                  web:
                    image: {image}
                    command: sh -c 'sleep 0.3; exec httpd -f -h /site'
                    volumes: [./site:/site:ro]
                    healthcheck: {{test: wget -q --spider http://127.0.0.1, interval: 200ms, retries: 100}}
                    stop_grace_period: 0s
                  test:
                    build: .
                    depends_on: {{web: {{condition: service_healthy}}}}
                    command: wget -qO- http://web"
            ),
        );
        let outcome = docker.run("docker compose up --exit-code-from test; docker compose down");
        assert!(outcome.ok().contains("| served by web"), "{outcome:#?}");
    });
}

#[test]
fn testcontainers_starts_a_real_postgresql() {
    const TEST: &str = r#"
import subprocess, sys
from testcontainers.community.postgres import PostgresContainer
with PostgresContainer(sys.argv[1], driver=None) as database:
    subprocess.run(["psql", "-Atc", "select 6 * 7, current_user", database.get_connection_url()], check=True)
"#;
    Docker::each(|docker| {
        docker.write("test.py", TEST);
        let libraries = docker.node_modules().with_file_name("python");
        let image = docker.image().replace("busybox", "postgres");
        let script =
            format!("TC_POOLING_INTERVAL=0.1 PYTHONPATH={} python3 test.py {image}", libraries.display());
        assert_eq!(docker.run(&script).ok(), "42|test");
    });
}

#[test]
fn ports_connect_containers_with_the_sessions_loopback_and_not_the_hosts() {
    Docker::each(|docker| {
        docker.write("index.html", "page");
        let mut session = docker.session();
        let serve = "docker run -d -v $PWD:/site";
        let fetch = |port| format!("curl -s --retry 50 --retry-all-errors --retry-delay 1 localhost:{port}");
        let started =
            session.eval(&format!("{serve} --name a -p 80:81 $IMAGE httpd -f -p 81 -h /site >/dev/null"));
        assert_eq!((&*started, &*session.eval(&fetch(80))), ("", "page"));
        session.eval(&format!("{serve} --network host $IMAGE httpd -f -p 127.0.0.1:8001 -h /site"));
        assert_eq!(session.eval(&fetch(8001)), "page");
        docker.outside("curl -sS localhost:80").fails_with("Couldn't connect");

        // The port is free again when its container is gone, and a port of the session's is not taken over.
        session.eval("docker kill a");
        wait_until("the port is closed", || session.eval("ss -Hltn sport = 80").is_empty());
        session.send("/bin/busybox httpd -p 8002");
        let taken = session.eval("docker run -d -p 8002:80 $IMAGE true");
        assert!(taken.contains("address already in use"), "{taken}");
        assert_eq!(session.eval("docker run --rm $IMAGE wget -qO- host.docker.internal:8002"), "page");
        assert_eq!(
            session.eval("docker run --rm --add-host me:host-gateway $IMAGE wget -qO- me:8002"),
            "page"
        );
        assert_eq!(session.eval("docker run --rm --network host $IMAGE wget -qO- 127.0.0.1:8002"), "page");
        let publish = |ports| format!("docker run -d -p {ports}:{ports} $IMAGE sleep 600 2>&1 >/dev/null");
        assert_eq!(session.eval(&publish("9001-9255")), "");
        let one_too_many = session.eval(&publish("9256"));
        assert!(one_too_many.contains("too many open files"), "{one_too_many}");
        session.finish().ok();

        let server = HttpServer::replying("the host's");
        let fetch = format!("docker run --rm $IMAGE wget -qO- host.docker.internal:{}", server.port);
        docker.run(&fetch).fails_with("wget: ");
        assert_eq!(server.accepted(), 0);
        let flags = ["--local-port", &server.port, "--env", &format!("IMAGE={}", docker.image())];
        assert_eq!(docker.sandbox(&flags, &fetch).run().ok(), "the host's");
    });
}

#[test]
fn containers_see_the_sessions_latest_files_and_hand_results_back_through_tmp() {
    Docker::each(|docker| {
        docker.write("src/a", "1");
        let mut session = docker.session();
        session.eval(
            "mkdir /tmp/out; docker run -d --name a -v $PWD:/w -v /tmp/out:/out -w /w $IMAGE sleep 1000",
        );
        assert_eq!(session.eval("docker exec a sh -c 'cat src/a; test -e src/b || echo absent'"), "1absent");
        session.eval("sed -i s/1/2/ src/a; echo new >src/b");
        assert_eq!(session.eval("docker exec a cat src/a src/b"), "2new");

        // A container's change lasts until the session changes or removes the same file.
        session.eval("docker exec a sh -c 'echo 3 >src/a; chown 999 src/b; echo result >/out/file'");
        assert_eq!(session.eval("docker exec a cat src/a; cat src/a /tmp/out/file"), "3 2result");
        session.eval("echo 4 >src/a; mv src/b src/c");
        assert_eq!(session.eval("docker exec a sh -c 'cat src/a; ls src'"), "4 a c");
        session.eval("docker exec a rm src/c; touch src/d; docker exec a rm src/d");
        assert_eq!(session.eval("docker exec a ls src"), "a");
        session.eval("docker exec -d a sh -c 'until grep 5 src/a >/out/seen; do sleep 0.05; done'; sed -i s/4/5/ src/a");
        wait_until("a running program sees the change", || session.eval("cat /tmp/out/seen") == "5");

        // A new container sees neither another's changes, nor the old files that another has open.
        session.eval("docker run -d -v $PWD/src:/folder -v $PWD/src/a:/file $IMAGE sleep 1000");
        session.eval("docker exec a touch own; rm -r src; mkdir src; echo 6 >src/a");
        let fresh = "docker run --rm -v $PWD:/w -v $PWD/absent:/made -w /w $IMAGE sh -c 'cat src/a; touch /made/x; ls'";
        assert_eq!(session.eval(fresh), "6 absent src");
        let above = "docker run --rm -v $HOME:/home $IMAGE sh -c 'ls /home/project; touch /home/project/own'";
        assert_eq!(session.eval(&format!("{above}; {above}")), "src src");
        let layers =
            || docker.outside("ls -d ~/.airlock/containers/*/0/temporary/.airlock-* | wc -l").ok().to_owned();
        wait_until("only the engine and the running containers have layers", || layers() == "3");

        let elsewhere = session.eval("docker run --rm -v /srv/data:/data $IMAGE true");
        assert!(elsewhere.contains("read-only file system"), "{elsewhere}");
        session.finish().exits_with(0, "what containers wrote to the workspace was discarded: absent, own");
    });
}

#[test]
fn a_route_adds_a_registrys_credential_which_the_engine_never_sees() {
    Docker::with(User::Unprivileged, |docker| {
        let authority = Authority::new(docker);
        let server = TlsServer::forwarding_to(&authority, docker.registry.port());
        let routes = "routes: {api.test: {secret: TOKEN}}";
        let network = format!("domains: [other.test], {routes}, {}", authority.network_keys());
        docker.extend_policy("secrets: {TOKEN: {env: TOKEN}}", &network);
        let run = |host| docker.run(&format!("docker run --rm {host}:{}/busybox echo ran", server.port));
        assert_eq!(run("other.test").ok(), "ran");
        assert!(!docker.registry.0.request_heads().contains(SECRET));
        assert_eq!(run("api.test").ok(), "ran");
        assert!(docker.registry.0.request_heads().contains(SECRET));
        assert!(
            docker.events("net.request").iter().any(|event| event["path"] == "/v2/busybox/manifests/latest")
        );
    });
}
