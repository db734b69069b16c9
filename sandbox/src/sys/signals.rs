//! Reads and resets the signal dispositions of this process.

const LAST_SIGNAL: i32 = 64;

/// The signals that this process ignores. SIGPIPE is left out, because every Rust program ignores it.
pub fn ignored_signals() -> Vec<i32> {
    (1..32).filter(|&signal| signal != libc::SIGPIPE && is_ignored(signal)).collect()
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data. With a null new action, the call only writes the current action.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores exactly the signals in `ignored`, gives all others their default action, and unblocks every signal.
pub fn reset_signals(ignored: &[i32]) {
    for signal in 1..=LAST_SIGNAL {
        let action = if ignored.contains(&signal) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: neither action runs a handler. The call fails harmlessly for a signal whose action is fixed.
        unsafe { libc::signal(signal, action) };
    }
    // SAFETY: all zeroes is the empty signal set, and the call only reads that set.
    unsafe {
        let empty_set: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const empty_set, std::ptr::null_mut());
    }
}
