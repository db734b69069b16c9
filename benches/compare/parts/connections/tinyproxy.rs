//! Runs tinyproxy, the baseline for Airlock's proxy.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use crate::harness::process::kill_and_wait;

pub enum Config {
    /// Checks a list of hosts and logs each connection, as Airlock always does.
    FilterAndLog,
    /// Has no host list and no connection log.
    Minimal,
}

pub struct Tinyproxy {
    pub address: SocketAddr,
    process: Child,
    _directory: tempfile::TempDir,
}

impl Tinyproxy {
    pub fn start(config: Config) -> Self {
        // The log is kept in memory, because tinyproxy syncs its log after each line and Airlock does not.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let options = match config {
            Config::FilterAndLog => {
                "Filter \"hosts\"\nFilterDefaultDeny Yes\nLogFile \"log\"\nLogLevel Connect"
            }
            Config::Minimal => "LogLevel Critical",
        };
        let config_text = format!("Listen 127.0.0.1\nPort {}\nMaxClients 256\n{options}\n", address.port());
        fs::write(directory.path().join("config"), config_text).unwrap();
        fs::write(directory.path().join("hosts"), "127.0.0.1\n").unwrap();

        let process = Command::new("tinyproxy")
            .args(["-d", "-c", "config"])
            .current_dir(&directory)
            .spawn()
            .expect("cannot start tinyproxy: `benches/run` installs it");
        let tinyproxy = Self { address, process, _directory: directory };
        tinyproxy.wait_until_listening();
        tinyproxy
    }

    fn wait_until_listening(&self) {
        for _ in 0..500 {
            if TcpStream::connect(self.address).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("tinyproxy is not listening on {} after 5 seconds", self.address);
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        kill_and_wait(&mut self.process);
    }
}
