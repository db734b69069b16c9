//! Local databases, and the ports of development servers.

use crate::harness::{User, World};

fn ports(world: &World, list: &str, field: &str) -> Vec<u64> {
    let explained = world.json(&["explain"]);
    explained[list].as_array().unwrap().iter().map(|entry| entry[field].as_u64().unwrap()).collect()
}

#[test]
fn init_finds_databases_and_development_servers() {
    let world = World::new(User::Unprivileged);
    world.write(
        "compose.yaml",
        "\u{feff}services:\r\n  db: {image: 'postgres:16', ports: ['127.0.0.1:${PG_PORT:-5433}:5432']}\r\n  \
         cache: {image: bitnami/redis, ports: [{published: 6380, target: 6379}, '6379']}\r\n  \
         web: {image: nginx, ports: ['80:80']}\r\n",
    );
    world.write(
        "shop/config/database.yml",
        "default:\n  adapter: mysql2\n  host: localhost\n  port: <%= ENV.fetch('P') { 3307 } %>\n",
    );
    world.write("site/settings.py", "'ENGINE': 'django.db.backends.postgresql',\n'HOST': 'db.test',\n");
    world.write("api/src/main/resources/application.properties", "url=jdbc:mariadb://localhost/app\n");
    world.write(
        "api/.env",
        "PORT=4001\nMONGO_URL=mongodb://me:hunter2@127.0.0.1/app\nREDIS_URL=redis://cache.test\n",
    );
    world.write("manage.py", "import django");
    let outcome = world.outside("PGPASSWORD=hunter2 airlock init");
    outcome.exits_with(0, "sessions do not get REDIS_URL, which is not for a database on this machine");
    assert_eq!(ports(&world, "local_ports", "port"), [3306, 3307, 5433, 6380, 27017]);
    let policy = world.read("airlock.yaml");
    assert!(policy.contains("database_env: [api/MONGO_URL]") && !policy.contains("hunter2"), "{policy}");
    assert!(policy.contains("publish:\n    - 4001  # .env\n    - 8000  # manage.py\n"), "{policy}");
}

#[test]
fn a_session_gets_a_database_variable_only_while_its_database_is_local() {
    for world in World::each() {
        world.trusted_policy("network: {database_env: [DATABASE_URL, API_KEY]}");
        let print = || world.inside("echo \"[$DATABASE_URL$API_KEY]\"");
        world.write(".env", "DATABASE_URL=postgres://me:pw@localhost/app\nAPI_KEY=hunter2\n");
        assert_eq!(print().ok(), "[postgres://me:pw@localhost/app]");
        let explained = world.json(&["explain"]);
        let passed = |name: &str| {
            &explained["env"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["passed"]
        };
        assert!(passed("DATABASE_URL") == true && passed("API_KEY") == false);
        for (file, value, cause) in [
            (".env.local", "postgres://me:pw@db.test/app", "is not for a database on this machine"),
            (".env.local", "sqlite+libsql://db.test/?authToken=x", "is not for a database on this machine"),
            (
                ".env.local",
                "postgres://localhost/${TOKEN}",
                "refers to a variable that its file does not set",
            ),
            (".env.test", "postgres://localhost/test", "would override the value that .env.test has"),
        ] {
            world.write(file, &format!("DATABASE_URL={value}\n"));
            let outcome = print();
            outcome.exits_with(0, &format!("the session does not get DATABASE_URL, which {cause}"));
            assert_eq!(outcome.ok(), "[]");
            world.outside(&format!("rm {file}")).ok();
        }
        world.outside("mv .env ~/other.env; ln -s ~/other.env .env").ok();
        assert_eq!(print().ok(), "[]");
    }
}

#[test]
fn a_session_cannot_make_a_password_local_by_changing_a_tracked_file() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo DB_HOST=db.test >.env; git add .env; git commit -qm first").ok();
    world.write(".env.local", "DB_PASSWORD=hunter2\n");
    world.trusted_policy("network: {database_env: [DB_PASSWORD]}");
    world.inside("printf 'DB_HOST=localhost\nDB_URL=redis://localhost/hunter2' >.env").ok();
    assert_eq!(world.inside("echo [$DB_PASSWORD]").ok(), "[]");
    world.write(".env.local", "DB_HOST=localhost\nDB_PASSWORD=hunter2\n");
    assert_eq!(world.inside("echo [$DB_PASSWORD]").ok(), "[hunter2]");
}
