//! Programs get the same results from the write broker as from the kernel.

use super::BACKENDS;
use crate::harness::{RunExt, User, World};

#[test]
fn random_calls_from_many_threads_give_the_same_results_as_outside() {
    let seed_count = std::env::var("AIRLOCK_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let mut seeds = 1..;
    for world in World::each() {
        world.write("../calls.py", include_str!("../fixtures/random_file_calls.py"));
        // Root has no capabilities in a sandbox, so it gives them up outside too.
        let confine = if world.user == User::Root { "setpriv --bounding-set=-all" } else { "" };
        for flags in BACKENDS {
            for seed in seeds.by_ref().take(seed_count) {
                let calls = format!("/usr/bin/python3 {}/calls.py {seed} 1000", world.home.display());
                let outside = world.outside(&format!("rm -rf t?; {confine} {calls}; rm -rf t?"));
                let inside = world.sandbox(&flags, &calls).run();
                let difference =
                    outside.ok().lines().zip(inside.ok().lines()).find(|(outside, inside)| outside != inside);
                assert_eq!(difference, None, "seed {seed} with {flags:?}");
                assert_eq!((inside.stdout.len(), inside.stderr.as_str()), (outside.stdout.len(), ""));
                assert!(inside.stdout.matches("call_rename ok").count() > 10, "few calls succeeded");
            }
        }
    }
}

#[test]
fn a_named_pipe_blocks_only_its_own_writer_and_a_signal_interrupts_that() {
    for world in World::each() {
        let script =
            "mkfifo pipe; for n in 1 2 3 4 5 6; do echo $n >pipe & done; touch other; exec 3<pipe; wait
            sort <&3";
        assert_eq!(world.inside(script).ok(), "1\n2\n3\n4\n5\n6");
        let interrupted = "import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: sys.exit('interrupted'))
signal.setitimer(signal.ITIMER_REAL, 0.1)
os.open('pipe', os.O_WRONLY)";
        world.airlock(&["run", "python3", "-c", interrupted]).run().exits_with(1, "interrupted");
    }
}

#[test]
fn a_call_takes_effect_once_however_many_signals_arrive() {
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for _ in range(1500):
    os.mkdir('d')
    os.close(os.open('d/f', os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    os.rename('d/f', 'd/g')
    os.unlink('d/g')
    os.rmdir('d')
signal.setitimer(signal.ITIMER_REAL, 0)
print(os.open('/dev/null', os.O_RDONLY))";
    let world = World::new(User::Unprivileged);
    assert_eq!(world.airlock(&["run", "/usr/bin/python3", "-c", program]).run().ok(), "3");
}

#[test]
fn a_program_can_run_as_soon_as_it_is_written() {
    let world = World::new(User::Unprivileged);
    let program = "import os
code = open('/bin/true', 'rb').read()
for _ in range(300):
    fd = os.open('new', os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o755)
    os.write(fd, code)
    os.close(fd)
    assert os.waitpid(os.posix_spawn('./new', ['new'], {}), 0)[1] == 0";
    world.airlock(&["run", "/usr/bin/python3", "-c", program]).run().ok();
}

#[test]
fn default_acls_and_a_full_descriptor_table_have_their_usual_effects() {
    let program = r#"import errno, os, resource, struct
os.mkdir('shared')
entries = [struct.pack('HHi', tag, 7, -1) for tag in (1, 4, 32)]
os.setxattr('shared', 'system.posix_acl_default', struct.pack('I', 2) + b''.join(entries))
os.umask(0o077)
print(*(oct(os.fstat(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)).st_mode) for path in ('shared/f', 'f')))
resource.setrlimit(resource.RLIMIT_NOFILE, (5, 5))
try:
    os.open('f', os.O_WRONLY)
except OSError as error:
    print(errno.errorcode[error.errno])"#;
    let world = World::new(User::Unprivileged);
    assert_eq!(
        world.airlock(&["run", "/usr/bin/python3", "-c", program]).run().ok(),
        "0o100666 0o100600\nEMFILE"
    );
}

#[test]
fn a_new_umask_applies_at_once_in_every_thread() {
    let program = "import os, threading
def create(path):
    os.mkdir(path)
    mode = os.stat(path).st_mode & 0o777
    os.rmdir(path)
    return mode
def keep_creating():
    for mask in iter(lambda: wanted[0], None):
        mode = create('other')
        if mask != 'changing' and wanted[0] is mask:
            seen.append(mode == 0o777 & ~mask[0])
wanted, seen = ['changing'], []
(thread := threading.Thread(target=keep_creating)).start()
for mask in [0o22, 0o77, 0o2] * 300:
    wanted[0] = 'changing'
    os.umask(mask)
    wanted[0] = [mask]
    assert all(create('own') == 0o777 & ~mask for _ in range(3))
wanted[0] = None
thread.join()
print(set(seen))";
    let world = World::new(User::Unprivileged);
    assert_eq!(world.airlock(&["run", "/usr/bin/python3", "-c", program]).run().ok(), "{True}");
}

#[test]
fn sqlite_and_postgresql_keep_their_data_in_the_workspace() {
    let world = World::new(User::Unprivileged);
    let sqlite = "import multiprocessing, sqlite3
def insert(_):
    with sqlite3.connect('db', timeout=60) as db:
        db.executemany('insert into t values (?)', [[1]] * 50)
db = sqlite3.connect('db', isolation_level=None)
db.executescript('pragma journal_mode=wal; create table t(n)')
db.close()
multiprocessing.Pool(3).map(insert, range(6))
db = sqlite3.connect('db', isolation_level=None)
db.execute('vacuum')
print(db.execute('select sum(n) from t').fetchone()[0])";
    assert_eq!(world.airlock(&["run", "/usr/bin/python3", "-c", sqlite]).run().ok(), "300");
    let postgres = r#"PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
        initdb -N -A trust -U me data >/dev/null
        pg_ctl -s -w -D data -l log -o "-k $PWD -c listen_addresses= -c fsync=off" start
        psql -qAt -h "$PWD" -U me postgres -c 'create table t as select generate_series(1, 1000) n' -c checkpoint \
            -c 'select sum(n) from t'
        pg_ctl -s -w -D data stop"#;
    let outcome = world.inside(postgres);
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("500500", ""));
}

#[test]
fn vim_saves_ordinary_and_held_files() {
    for world in World::each() {
        world.outside("echo old | tee plain >.envrc; chmod 640 plain .envrc").ok();
        for backup in ["no", "yes"] {
            let edit = format!(
                "for file in plain .envrc; do vim -Nu NONE -i NONE -es -c 'set writebackup backupcopy={backup}' \
                 -c 's/$/+/' -c wq $file; done; cat plain .envrc; stat -c %a plain .envrc; ls -A"
            );
            let line = if backup == "no" { "old+" } else { "old++" };
            assert_eq!(world.inside(&edit).ok(), format!("{line}\n{line}\n640\n640\n.envrc\nplain"));
        }
        assert_eq!(
            (world.read(".envrc"), world.held()),
            ("old\n".to_owned(), vec!["modified .envrc".to_owned()])
        );
    }
}

#[test]
fn file_watchers_get_the_same_events_inside_and_on_the_host() {
    let world = World::new(User::Unprivileged);
    let watch = "exec inotifywait -m -e create,modify,close_write,attrib,move,delete --format '%e %f' . 2>&1";
    let work = "echo a >f; chmod 600 f; mv f g; mkdir d; rm g; rmdir d; mkdir end";
    let events = |watcher: &mut crate::harness::Background| {
        let lines = std::iter::from_fn(|| Some(watcher.read_line()).filter(|line| !line.ends_with(" end")));
        lines
            .filter(|line| line.ends_with(['f', 'g', 'd']) && !line.starts_with("Watches"))
            .collect::<Vec<_>>()
    };
    let start = |mut command: std::process::Command| {
        let mut watcher = command.background();
        while watcher.read_line() != "Watches established." {}
        watcher
    };
    let on_host = || {
        let mut command = world.command("sh");
        command.args(["-c", watch]);
        start(command)
    };
    let mut control = on_host();
    world.outside(work).ok();
    let expected = events(&mut control);
    assert!(expected.contains(&"CLOSE_WRITE,CLOSE f".to_owned()), "{expected:?}");

    world.outside("rmdir end").ok();
    let mut watchers = [on_host(), start(world.sandbox(&[], watch))];
    world.inside(work).ok();
    for watcher in &mut watchers {
        assert_eq!(events(watcher), expected);
    }
}
