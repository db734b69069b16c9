//! gdb, strace, py-spy and the sanitizers work on the session's own processes.

use crate::harness::{RunExt, User, World};

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int answer = 1;
void report(void) { printf("answer %d\n", answer); }
int main(int count, char **arguments) {
    if (count > 1) for (int index = 0; index < 100; index++) arguments[0] = malloc(7);
    report();
}
"#;
const BUILD: &str = "cc -g -o plain main.c; cc -fsanitize=address,undefined -o asan main.c
    cc -fsanitize=thread -o tsan main.c";
const GDB: &str = "gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'break report' -ex run \
    -ex 'set var answer = 42' -ex continue ./plain";
/// py-spy starts the program itself, because Yama may forbid it to attach to a sibling.
const PY_SPY: &str = "record --format raw -o profile -- /usr/bin/python3 -c '
import time
def busy():
    while time.process_time() < 0.3: pass
busy()' >/dev/null 2>&1 || true; cat profile; rm profile";

#[test]
fn debuggers_and_sanitizers_work_on_every_backend() {
    for world in World::each() {
        world.write("main.c", PROGRAM);
        world.outside(BUILD).ok();
        let py_spy = world.node_modules().with_file_name("python/bin/py-spy");
        for backend in ["namespaces", "bwrap", "landlock"] {
            let run = |script: &str| world.sandbox(&["--sandbox", backend, "--accept-gaps"], script).run();
            let gdb = run(GDB);
            assert!(gdb.ok().contains("Breakpoint 1, report") && gdb.ok().contains("answer 42"), "{gdb:#?}");
            // Root's `/proc` is mounted read-only, so gdb warns and writes through `ptrace`.
            assert!(world.user == User::Root || gdb.stderr.is_empty(), "{gdb:#?}");

            let strace = run("strace -f -e trace=/mkdir sh -c 'mkdir made; rmdir made' 2>&1");
            assert!(
                strace.ok().lines().any(|line| line.contains("\"made\", 0777") && line.ends_with("= 0")),
                "{strace:#?}"
            );

            let profile = run(&format!("{} {PY_SPY}", py_spy.display()));
            assert!(profile.ok().contains("busy (<string>"), "{profile:#?}");

            assert_eq!(run("./asan; setarch -R ./tsan").ok(), "answer 1\nanswer 1");
            run("./asan leak").fails_with("LeakSanitizer: detected memory leaks");
        }
    }
}
