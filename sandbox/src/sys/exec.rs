//! The code that runs between fork and exec.

use std::ffi::{CString, c_char};
use std::io;
use std::os::fd::OwnedFd;

#[cfg(target_os = "macos")]
use libc::execve as exec;
#[cfg(target_os = "linux")]
use libc::execvpe as exec;
use rustix::process::{Pid, Resource, Rlimit};

use super::errno::check_errno;
use super::signals::reset_signals;

/// The exit status of a child whose `exec` failed.
const EXEC_FAILED: libc::c_int = 127;

/// A program to execute, with all the process state that is set just before `exec`.
pub struct ExecImage {
    pub program: CString,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    /// Standard input, output and error. None of these descriptors may have the number 0, 1 or 2.
    pub streams: [OwnedFd; 3],
    /// The terminal on which the command's new process group becomes the foreground group.
    pub terminal: Option<OwnedFd>,
    pub limits: Vec<(Resource, Rlimit)>,
    /// The list of members of each cgroup that the command joins.
    pub cgroups: Vec<OwnedFd>,
    pub ignored_signals: Vec<i32>,
}

impl ExecImage {
    /// Replaces this process with the program. Returns only on failure.
    #[cfg(target_os = "linux")]
    pub fn exec(&self) -> io::Error {
        self.prepare_exec()()
    }

    /// Starts the program as a child. The child shares this process's memory until it executes, which avoids the
    /// copying that `fork` does.
    #[cfg(target_os = "linux")]
    pub fn spawn(&self) -> io::Result<Pid> {
        extern "C" fn child_entry(child_main: *mut libc::c_void) -> libc::c_int {
            // SAFETY: the pointer refers to `child_main` below. Its owner is suspended until this process executes
            // or exits.
            unsafe { (*child_main.cast::<&mut dyn FnMut()>())() };
            EXEC_FAILED
        }
        let run_exec = self.prepare_exec();
        let mut exec_error = None;
        let mut child_main: &mut dyn FnMut() = &mut || exec_error = Some(run_exec());
        // For a script without `#!`, libc copies the argument list to the stack.
        let mut stack = Vec::<u128>::with_capacity(2048 + self.argv.len());
        let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child has its own stack and runs only `run_exec`, while this thread is suspended. A sandbox's
        // first process has no signal handler that could run in the child.
        let pid = check_errno(unsafe {
            libc::clone(child_entry, stack_top.cast(), flags, (&raw mut child_main).cast())
        })?;
        match exec_error {
            Some(error) => Err(error),
            None => Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Starts the program as a child. The child reports a failed `exec` through a pipe.
    #[cfg(target_os = "macos")]
    pub fn spawn(&self) -> io::Result<Pid> {
        let run_exec = self.prepare_exec();
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: the child only makes system calls.
        let pid = check_errno(unsafe { libc::fork() })?;
        let Some(pid) = Pid::from_raw(pid as i32) else {
            let errno = run_exec().raw_os_error().unwrap_or(libc::EINVAL);
            rustix::io::write(&writer, &errno.to_ne_bytes()).ok();
            // SAFETY: `_exit` ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(EXEC_FAILED) }
        };
        drop(writer);
        let mut errno = [0; 4];
        match io::Read::read_exact(&mut reader, &mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
            // A successful `exec` has closed the pipe.
            Err(_) => Ok(pid),
        }
    }

    /// Returns a closure that sets the process state and executes the program, and that returns only on failure.
    /// The closure only makes system calls: it neither allocates nor takes a lock.
    fn prepare_exec(&self) -> impl Fn() -> io::Error {
        let argv = null_terminated_pointers(&self.argv);
        let env = null_terminated_pointers(&self.env);
        move || {
            if let Err(error) = self.set_process_state() {
                return error;
            }
            // SAFETY: both lists end in a null pointer, and `self` owns the strings.
            unsafe { exec(self.program.as_ptr(), argv.as_ptr(), env.as_ptr()) };
            io::Error::last_os_error()
        }
    }

    fn set_process_state(&self) -> io::Result<()> {
        let [input, output, error] = &self.streams;
        rustix::stdio::dup2_stdin(input)?;
        rustix::stdio::dup2_stdout(output)?;
        rustix::stdio::dup2_stderr(error)?;
        for cgroup in &self.cgroups {
            rustix::io::write(cgroup, b"0")?;
        }
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &self.terminal {
            // A background process may make this call because the parent left SIGTTOU ignored.
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        reset_signals(&self.ignored_signals);
        for (resource, limit) in &self.limits {
            rustix::process::setrlimit(*resource, *limit)?;
        }
        Ok(())
    }
}

fn null_terminated_pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
