//! A registry with two images, `busybox` and `postgres`, which are made of this machine's programs.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{HttpResponse, HttpServer, RunExt};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

const BUSYBOX_FILES: &str = r#"
    mkdir -p bin etc; mkdir -m 1777 tmp; cp /bin/busybox bin
    for name in $(bin/busybox --list); do [ -e "bin/$name" ] || ln -s busybox "bin/$name"; done
    printf 'root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n' >etc/passwd"#;

/// Like the official image, the entry point gives a volume to another user, and then becomes that user.
const POSTGRES_FILES: &str = r#"
    prefix=$(ls -d /usr/lib/postgresql/* | tail -1)
    files="$prefix/bin/initdb $prefix/bin/postgres $prefix/bin/psql $prefix/lib/plpgsql.so $prefix/lib/dict_snowball.so"
    libraries=$(ldd $files | grep -o '/[^ ]* (' | tr -d '(' | sort -u)
    cp -L --parents $files $libraries .; cp -r --parents "/usr/share/postgresql/${prefix##*/}" /usr/share/zoneinfo/UTC .
    ln -s "$prefix"/bin/* bin 2>/dev/null || :
    cat >bin/entry <<'END'
#!/bin/sh -e
mkdir -p /data /var/run/postgresql; chown postgres /data /var/run/postgresql; echo "$POSTGRES_PASSWORD" >/tmp/password
exec su postgres -c 'set -e; initdb -N -D /data -U "$POSTGRES_USER" --pwfile /tmp/password -A scram-sha-256
    echo "create database $POSTGRES_DB" | postgres --single -F -D /data postgres
    echo "host all all all scram-sha-256" >>/data/pg_hba.conf; exec postgres -F -D /data -h "*"'
END
    chmod +x bin/entry"#;

static BUSYBOX: LazyLock<Image> = LazyLock::new(|| Image::build(BUSYBOX_FILES, json!({"Cmd": ["sh"]})));
static POSTGRES: LazyLock<Image> = LazyLock::new(|| {
    Image::build(
        &[BUSYBOX_FILES, POSTGRES_FILES].concat(),
        json!({"Cmd": ["entry"], "Volumes": {"/data": {}}}),
    )
});

struct Image {
    manifest: String,
    /// The configuration and the one layer, each with its digest.
    blobs: [(String, Vec<u8>); 2],
}

impl Image {
    /// `script` fills the image's root, which is its working directory.
    fn build(script: &str, mut settings: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let pack = format!("mkdir root; cd root\n{script}\ntar cf ../layer.tar .");
        Command::new("sh").args(["-ec", &pack]).current_dir(&folder).run().ok();
        let with_digest = |bytes: Vec<u8>| (format!("sha256:{}", hex::encode(Sha256::digest(&bytes))), bytes);
        let layer = with_digest(std::fs::read(folder.path().join("layer.tar")).unwrap());
        settings["Env"] = json!(["PATH=/bin"]);
        let architecture = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
        let rootfs = json!({"type": "layers", "diff_ids": [layer.0]});
        let config = json!({
            "architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs,
            "created": "2020-01-01T00:00:00Z", "history": [{"created": "2020-01-01T00:00:00Z"}],
        });
        let config = with_digest(config.to_string().into());
        let describe = |kind: &str, (digest, bytes): &(String, Vec<u8>)| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST_TYPE,
            "config": describe("config.v1+json", &config), "layers": [describe("layer.v1.tar", &layer)],
        });
        Self { manifest: manifest.to_string(), blobs: [config, layer] }
    }
}

pub struct Registry(pub HttpServer);

impl Registry {
    pub fn start() -> Self {
        Self(HttpServer::new(|head, _| {
            let path = head.split(' ').nth(1).unwrap_or_default();
            let image = |name| if name == "postgres" { &*POSTGRES } else { &*BUSYBOX };
            match path.split('/').collect::<Vec<_>>()[..] {
                ["", "v2", ""] => HttpResponse::json(&json!({})),
                ["", "v2", name, "manifests", _] => HttpResponse::new(MANIFEST_TYPE, &*image(name).manifest),
                ["", "v2", name, "blobs", digest] => {
                    let (_, bytes) = image(name).blobs.iter().find(|(other, _)| other == digest).unwrap();
                    HttpResponse::new("application/octet-stream", &bytes[..])
                }
                _ => HttpResponse::text("").with_status("404 Not Found"),
            }
        }))
    }

    pub fn port(&self) -> &str {
        &self.0.port
    }
}
