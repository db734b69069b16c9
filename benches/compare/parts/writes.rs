//! Measures how much the write broker slows down commands that create many files.

use std::fs;

use crate::harness::fixture::Fixture;
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};
use crate::harness::timer::Timer;

const BASELINE: &str = "No sandbox";
const PACKAGES: usize = 200;
const FILES_PER_PACKAGE: usize = 50;
/// These options are the defaults for every user but root.
pub const UNPACK: &str = "tar xf ~/all.tar --no-same-owner --no-same-permissions -C";

/// Packs each package, and all of them together. The lock file then refers to the packages' archives.
const PACK_SCRIPT: &str = r#"
    mkdir packages
    for name in $(ls ~/source); do tar czf packages/$name.tgz -C ~/source/$name package; done
    tar cf ~/all.tar -C ~ source
    echo {} >package.json
    npm install --silent --offline --no-audit --no-fund ./packages/*.tgz"#;

pub fn run(fixture: &Fixture, table: &mut Table) {
    write_packages(fixture);
    fixture.run_script(PACK_SCRIPT);

    let times = compare_with_host(fixture, 15, "npm ci --silent --offline --no-audit --no-fund");
    table.print(Row::new("Time of `npm ci` for 10,000 files", BASELINE, times, "ms").ratio_at_most(1.15));

    let times = compare_with_host(fixture, 31, &format!("mkdir out; {UNPACK} out"));
    table.print(Row::new("Time to unpack 10,000 small files", BASELINE, times, "ms").ratio_at_most(2.0));

    let script =
        &format!("for core in $(seq $(nproc)); do mkdir -p out/$core; {UNPACK} out/$core & done; wait");
    let label = "Time to unpack 10,000 small files on each core at once";
    table.print(Row::new(label, BASELINE, compare_with_host(fixture, 31, script), "ms").ratio_at_most(2.0));
}

pub fn write_packages(fixture: &Fixture) {
    for package in 0..PACKAGES {
        let folder = fixture.home().join(format!("source/p{package}/package"));
        for file in 1..FILES_PER_PACKAGE {
            let subfolder = folder.join(format!("lib{}", file % 5));
            fs::create_dir_all(&subfolder).unwrap();
            let text = format!("exports.value = {package} + {file};\n").repeat(40);
            fs::write(subfolder.join(format!("{file}.js")), text).unwrap();
        }
        fs::write(folder.join("package.json"), format!(r#"{{"name": "p{package}", "version": "1.0.0"}}"#))
            .unwrap();
    }
}

/// The output of each sample is removed before the next sample is timed.
fn compare_with_host(fixture: &Fixture, rounds: usize, script: &str) -> Figures {
    let argv = ["sh", "-ec", script];
    let clean = || fixture.run_script("rm -rf out node_modules; sync");
    clean();
    let mut in_session = Timer::in_session(fixture, &[], &argv);
    clean();
    let mut on_host = Timer::on_host(fixture, &argv);
    let sample = |timer: &mut Timer| {
        clean();
        timer.sample_ms()
    };
    alternating_medians(rounds, || sample(&mut in_session), || sample(&mut on_host))
}
