//! The system calls that no safe library wraps. This is the only module with `unsafe` code.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

use std::ffi::{CString, c_char};
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Resource, Rlimit};

#[cfg(target_os = "linux")]
pub(crate) use self::linux::*;
#[cfg(target_os = "macos")]
pub(crate) use self::macos::*;

const LAST_SIGNAL: i32 = 64;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Proof that this process has one thread, which makes it safe to fork without executing.
pub struct SingleThread(std::marker::PhantomData<*const ()>);

impl SingleThread {
    /// Checks that no other thread exists. The holder must start none while it keeps the proof.
    pub fn check() -> io::Result<Self> {
        if has_threads()? {
            Err(io::Error::other("other threads are running"))
        } else {
            Ok(Self(std::marker::PhantomData))
        }
    }

    /// Forks, and says whether this is the child.
    pub fn fork(&self) -> io::Result<bool> {
        // SAFETY: no other thread can hold a lock that the child would find taken.
        Ok(checked(unsafe { libc::fork() })? == 0)
    }
}

/// Has glibc give back large blocks as they are freed. By default it keeps, for each thread, twice the largest that it has seen.
pub fn limit_kept_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: this sets one number, under the allocator's own lock.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}

/// Hands the allocator's free memory back to the system. glibc otherwise keeps most of what a large document took.
pub fn release_free_memory() {
    // SAFETY: this takes the allocator's own locks, and touches no memory that is in use.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The signals that this process ignores, but for SIGPIPE, which Rust ignores in every program.
pub(crate) fn ignored_signals() -> Vec<i32> {
    let is_ignored = |signal: &i32| {
        // SAFETY: `sigaction` is plain data, and with a null new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &raw mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    };
    (1..32).filter(|signal| *signal != libc::SIGPIPE).filter(is_ignored).collect()
}

/// Ignores exactly the signals in `ignored`, gives the others their default action, and blocks none.
pub fn reset_signals(ignored: &[i32]) {
    for signal in 1..=LAST_SIGNAL {
        let action = if ignored.contains(&signal) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: neither action runs code of ours. The call fails, harmlessly, for the signals whose
        // action cannot be changed.
        unsafe { libc::signal(signal, action) };
    }
    // SAFETY: all zeroes is the empty signal set, and the call reads only that.
    unsafe {
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
    }
}

/// A command, with all that is set in its process before it is executed.
pub(crate) struct Image {
    pub program: CString,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    /// None of them is 0, 1 or 2.
    pub streams: [OwnedFd; 3],
    /// The terminal on which its new process group becomes the foreground.
    pub terminal: Option<OwnedFd>,
    pub limits: Vec<(Resource, Rlimit)>,
    /// The `cgroup.procs` of each group that it joins.
    pub groups: Vec<OwnedFd>,
    pub ignored_signals: Vec<i32>,
}

impl Image {
    /// What turns the calling process into the command, in a process group of its own, and so returns only why it
    /// could not. It makes system calls only: it neither allocates nor takes a lock.
    pub fn executor(&self) -> impl Fn() -> io::Error {
        let pointers = |texts: &[CString]| -> Vec<*const c_char> {
            texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let (argv, env) = (pointers(&self.argv), pointers(&self.env));
        move || {
            self.apply().err().unwrap_or_else(|| {
                // SAFETY: both lists end in a null pointer, and `self` owns the strings.
                unsafe { execute(self.program.as_ptr(), argv.as_ptr(), env.as_ptr()) };
                io::Error::last_os_error()
            })
        }
    }

    fn apply(&self) -> io::Result<()> {
        let [input, output, error] = &self.streams;
        rustix::stdio::dup2_stdin(input)?;
        rustix::stdio::dup2_stdout(output)?;
        rustix::stdio::dup2_stderr(error)?;
        for group in &self.groups {
            rustix::io::write(group, b"0")?;
        }
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &self.terminal {
            // Allowed from the background because the parent left SIGTTOU ignored.
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        reset_signals(&self.ignored_signals);
        self.limits
            .iter()
            .try_for_each(|(resource, limit)| Ok(rustix::process::setrlimit(*resource, *limit)?))
    }
}
