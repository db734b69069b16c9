//! The system calls that the write broker serves, with their arguments copied from the caller.

#![allow(non_upper_case_globals, reason = "these are the names that `libc` gives the system calls")]

use libc::c_long;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::broker::caller::CallingProcess;
use crate::sys::linux::seccomp_compiler::{Arg, CallPattern};

// `libc` does not define these numbers for every architecture. Recent system calls have the same number on all.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

/// An `open` with none of these flags changes nothing.
const WRITE_FLAGS: [i32; 4] = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
/// The kernel's limit on the value of an extended attribute.
const MAX_XATTR_SIZE: u64 = 64 << 10;
const OPEN_HOW_SIZE: usize = 24;

/// The calls that the filter must intercept.
///
/// `futimens` is left out. It would slow down every program that unpacks files, and can change only a file's times.
pub fn intercepted_calls() -> Vec<CallPattern> {
    use libc::*;
    #[rustfmt::skip]
    let mut calls = vec![
        SYS_openat2, SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_unlinkat, SYS_renameat2, SYS_bind,
        SYS_truncate, SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
        SYS_RENAMEAT, SYS_umask,
    ];
    let mut patterns = vec![(SYS_utimensat, vec![Arg::NotNull(1)])];
    patterns.extend(WRITE_FLAGS.map(|flag| (SYS_openat, vec![Arg::has_flag(2, flag)])));
    #[cfg(target_arch = "x86_64")]
    {
        calls.extend([
            SYS_creat,
            SYS_mkdir,
            SYS_mknod,
            SYS_symlink,
            SYS_link,
            SYS_unlink,
            SYS_rmdir,
            SYS_rename,
        ]);
        calls.extend([SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat]);
        patterns.extend(WRITE_FLAGS.map(|flag| (SYS_open, vec![Arg::has_flag(1, flag)])));
    }
    patterns.extend(calls.into_iter().map(|call| (call, Vec::new())));
    patterns
}

/// `libc` lacks this number for AArch64 with musl.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// The recent calls that change attributes, and that fail with `ENOSYS`. Programs fall back to the older calls.
pub fn unimplemented_calls() -> Vec<CallPattern> {
    [SYS_SETXATTRAT, SYS_REMOVEXATTRAT, SYS_FILE_SETATTR].map(|call| (call, Vec::new())).into()
}

/// A path, and the caller's descriptor at which it starts if it is relative.
pub struct PathArg {
    pub dir_fd: i32,
    pub path: Vec<u8>,
}

/// An argument that names an existing file.
pub enum FileArg {
    Path { path: PathArg, follow: bool },
    Fd(i32),
}

pub struct OpenArgs {
    pub path: PathArg,
    pub flags: OFlags,
    pub mode: Mode,
    pub resolve: ResolveFlags,
}

/// An entry to create.
pub enum NewEntry {
    Folder(Mode),
    Node {
        mode: u32,
        device: u64,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// The name of the caller's socket `fd`.
    Socket {
        fd: i32,
    },
}

/// A change of one attribute of a file.
pub enum Attribute {
    Mode(Mode),
    /// -1 leaves an id unchanged.
    Owner {
        user: u32,
        group: u32,
    },
    Times(Timestamps),
    Length(i64),
    SetXattr {
        name: Vec<u8>,
        value: Vec<u8>,
        flags: XattrFlags,
    },
    RemoveXattr {
        name: Vec<u8>,
    },
}

/// One intercepted call.
pub enum Call {
    /// The call changes no file.
    Harmless,
    Umask(Mode),
    Open(OpenArgs),
    Create(PathArg, NewEntry),
    Link {
        from: FileArg,
        to: PathArg,
    },
    Remove(PathArg, AtFlags),
    Rename {
        from: PathArg,
        to: PathArg,
        flags: RenameFlags,
    },
    Set(FileArg, Attribute),
}

impl Call {
    /// Copies the arguments of `call`. The error is the one that the kernel gives for such arguments.
    pub fn read(call: &libc::seccomp_notif) -> Result<Self, Errno> {
        use libc::*;
        let args = Arguments { caller: CallingProcess { thread_id: call.pid }, values: call.data.args };
        Ok(match c_long::from(call.data.nr) {
            SYS_openat => args.open(args.path_at(0)?, args.int(2), 3),
            SYS_openat2 => args.open_with_struct()?,
            SYS_mkdirat => Self::Create(args.path_at(0)?, NewEntry::Folder(args.mode(2))),
            SYS_mknodat => Self::Create(args.path_at(0)?, args.node(2)),
            SYS_symlinkat => Self::Create(args.path_at(1)?, args.symlink()?),
            SYS_bind => args.bind()?,
            SYS_umask => Self::Umask(args.mode(0) & Mode::from_raw_mode(0o777)),
            SYS_linkat => {
                let flags = args.flags(4, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                Self::Link {
                    from: args.file_at(flags, flags & AT_SYMLINK_FOLLOW != 0)?,
                    to: args.path_at(2)?,
                }
            }
            SYS_unlinkat => {
                Self::Remove(args.path_at(0)?, AtFlags::from_bits_retain(args.flags(2, AT_REMOVEDIR)? as u32))
            }
            SYS_RENAMEAT => rename_call(args.path_at(0)?, args.path_at(2)?, 0)?,
            SYS_renameat2 => rename_call(args.path_at(0)?, args.path_at(2)?, args.int(4))?,
            SYS_truncate if (args.values[1] as i64) < 0 => return Err(Errno::INVAL),
            SYS_truncate => Self::Set(args.file(true)?, Attribute::Length(args.values[1] as i64)),
            SYS_fchmod => Self::Set(args.fd()?, Attribute::Mode(args.mode(1))),
            SYS_fchmodat => Self::Set(args.file_at(0, true)?, Attribute::Mode(args.mode(2))),
            SYS_FCHMODAT2 => Self::Set(args.file_with_flags(3)?, Attribute::Mode(args.mode(2))),
            SYS_fchown => Self::Set(args.fd()?, args.owner(1)),
            SYS_fchownat => Self::Set(args.file_with_flags(4)?, args.owner(2)),
            SYS_utimensat => Self::Set(args.file_with_flags(3)?, args.times(2, 1)?),
            SYS_setxattr => Self::Set(args.file(true)?, args.set_xattr()?),
            SYS_lsetxattr => Self::Set(args.file(false)?, args.set_xattr()?),
            SYS_fsetxattr => Self::Set(args.fd()?, args.set_xattr()?),
            SYS_removexattr => Self::Set(args.file(true)?, args.remove_xattr()?),
            SYS_lremovexattr => Self::Set(args.file(false)?, args.remove_xattr()?),
            SYS_fremovexattr => Self::Set(args.fd()?, args.remove_xattr()?),
            #[cfg(target_arch = "x86_64")]
            number => return Self::read_legacy(number, &args),
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }

    /// The calls that newer architectures do not have.
    #[cfg(target_arch = "x86_64")]
    fn read_legacy(number: c_long, args: &Arguments) -> Result<Self, Errno> {
        use libc::*;
        const NANOSECONDS_PER_MICROSECOND: i64 = 1000;
        Ok(match number {
            SYS_open => args.open(args.path(0)?, args.int(1), 2),
            SYS_creat => args.open(args.path(0)?, O_CREAT | O_WRONLY | O_TRUNC, 1),
            SYS_mkdir => Self::Create(args.path(0)?, NewEntry::Folder(args.mode(1))),
            SYS_mknod => Self::Create(args.path(0)?, args.node(1)),
            SYS_symlink => Self::Create(args.path(1)?, args.symlink()?),
            SYS_link => Self::Link { from: args.file(false)?, to: args.path(1)? },
            SYS_unlink => Self::Remove(args.path(0)?, AtFlags::empty()),
            SYS_rmdir => Self::Remove(args.path(0)?, AtFlags::REMOVEDIR),
            SYS_rename => rename_call(args.path(0)?, args.path(1)?, 0)?,
            SYS_chmod => Self::Set(args.file(true)?, Attribute::Mode(args.mode(1))),
            SYS_chown => Self::Set(args.file(true)?, args.owner(1)),
            SYS_lchown => Self::Set(args.file(false)?, args.owner(1)),
            SYS_utime if args.values[1] != 0 => {
                let [accessed, modified] =
                    args.words::<2>(1)?.map(|seconds| Timespec { tv_sec: seconds, tv_nsec: 0 });
                let times = Timestamps { last_access: accessed, last_modification: modified };
                Self::Set(args.file(true)?, Attribute::Times(times))
            }
            SYS_utime | SYS_utimes => {
                Self::Set(args.file(true)?, args.times(1, NANOSECONDS_PER_MICROSECOND)?)
            }
            SYS_futimesat => {
                let file = if args.values[1] == 0 { args.fd()? } else { args.file_at(0, true)? };
                Self::Set(file, args.times(2, NANOSECONDS_PER_MICROSECOND)?)
            }
            _ => return Err(Errno::NOSYS),
        })
    }
}

fn rename_call(from: PathArg, to: PathArg, flags: i32) -> Result<Call, Errno> {
    let flags = RenameFlags::from_bits_retain(flags as u32);
    let known = RenameFlags::EXCHANGE | RenameFlags::NOREPLACE | RenameFlags::WHITEOUT;
    if !known.contains(flags) || (flags.contains(RenameFlags::EXCHANGE) && flags != RenameFlags::EXCHANGE) {
        return Err(Errno::INVAL);
    }
    Ok(Call::Rename { from, to, flags })
}

/// The raw arguments of a call. Each method takes the position of the first argument that it reads.
struct Arguments {
    caller: CallingProcess,
    values: [u64; 6],
}

impl Arguments {
    fn int(&self, position: usize) -> i32 {
        self.values[position] as i32
    }

    fn mode(&self, position: usize) -> Mode {
        Mode::from_raw_mode(self.values[position] as u32)
    }

    fn flags(&self, position: usize, known: i32) -> Result<i32, Errno> {
        if self.int(position) & !known == 0 { Ok(self.int(position)) } else { Err(Errno::INVAL) }
    }

    fn string(&self, position: usize) -> Result<Vec<u8>, Errno> {
        self.caller.read_c_string(self.values[position])
    }

    /// An array of `N` 64-bit numbers.
    fn words<const N: usize>(&self, position: usize) -> Result<[i64; N], Errno> {
        let mut words = [[0; 8]; N];
        self.caller.read_into(self.values[position], words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    fn path(&self, position: usize) -> Result<PathArg, Errno> {
        Ok(PathArg { dir_fd: libc::AT_FDCWD, path: self.string(position)? })
    }

    /// A descriptor, followed by a path.
    fn path_at(&self, position: usize) -> Result<PathArg, Errno> {
        Ok(PathArg { dir_fd: self.int(position), path: self.string(position + 1)? })
    }

    fn fd(&self) -> Result<FileArg, Errno> {
        if self.int(0) < 0 { Err(Errno::BADF) } else { Ok(FileArg::Fd(self.int(0))) }
    }

    fn file(&self, follow: bool) -> Result<FileArg, Errno> {
        Ok(FileArg::Path { path: self.path(0)?, follow })
    }

    fn file_at(&self, flags: i32, follow: bool) -> Result<FileArg, Errno> {
        let path = self.path_at(0)?;
        let is_fd = path.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0;
        Ok(if is_fd { FileArg::Fd(path.dir_fd) } else { FileArg::Path { path, follow } })
    }

    fn file_with_flags(&self, flags_position: usize) -> Result<FileArg, Errno> {
        let flags = self.flags(flags_position, libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH)?;
        self.file_at(flags, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    }

    /// `open` ignores the flags that it does not know, and the mode unless it creates a file.
    fn open(&self, path: PathArg, flags: i32, mode_position: usize) -> Call {
        use libc::*;
        let known =
            O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC | O_ASYNC;
        let known = known | O_DIRECT | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH | O_TMPFILE;
        let flags = OFlags::from_bits_retain((flags & known) as u32);
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let mode = if creates { self.mode(mode_position) } else { Mode::empty() };
        open_call(OpenArgs { path, flags, mode, resolve: ResolveFlags::empty() })
    }

    fn open_with_struct(&self) -> Result<Call, Errno> {
        if (self.values[3] as usize) < OPEN_HOW_SIZE {
            return Err(Errno::INVAL);
        }
        let [flags, mode, resolve] = self.words(2)?;
        let (Ok(flags), Ok(mode)) = (u32::try_from(flags), u32::try_from(mode)) else {
            return Err(Errno::INVAL);
        };
        Ok(open_call(OpenArgs {
            path: self.path_at(0)?,
            flags: OFlags::from_bits_retain(flags),
            mode: Mode::from_bits_retain(mode),
            resolve: ResolveFlags::from_bits_retain(resolve as u64),
        }))
    }

    fn node(&self, position: usize) -> NewEntry {
        NewEntry::Node { mode: self.int(position) as u32, device: u64::from(self.int(position + 1) as u32) }
    }

    fn symlink(&self) -> Result<NewEntry, Errno> {
        let target = self.string(0)?;
        if target.is_empty() { Err(Errno::NOENT) } else { Ok(NewEntry::Symlink { target }) }
    }

    /// Only a Unix socket with a path creates a file. The kernel reports an invalid address.
    fn bind(&self) -> Result<Call, Errno> {
        let address = self.caller.read_socket_address(self.values[1], self.int(2) as u32).unwrap_or_default();
        let path = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes());
        Ok(match path.and_then(|path| path.split(|byte| *byte == 0).next()) {
            None | Some([]) => Call::Harmless,
            Some(path) => {
                let path = PathArg { dir_fd: libc::AT_FDCWD, path: path.to_vec() };
                Call::Create(path, NewEntry::Socket { fd: self.int(0) })
            }
        })
    }

    fn owner(&self, position: usize) -> Attribute {
        Attribute::Owner { user: self.int(position) as u32, group: self.int(position + 1) as u32 }
    }

    /// Two pairs of seconds and fractions, each fraction being `unit` nanoseconds. A null pointer means now.
    fn times(&self, position: usize, unit: i64) -> Result<Attribute, Errno> {
        let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        let mut times = Timestamps { last_access: now, last_modification: now };
        if self.values[position] != 0 {
            let words: [i64; 4] = self.words(position)?;
            let time = |index: usize| Timespec {
                tv_sec: words[index],
                tv_nsec: words[index + 1].saturating_mul(unit),
            };
            times = Timestamps { last_access: time(0), last_modification: time(2) };
        }
        Ok(Attribute::Times(times))
    }

    fn set_xattr(&self) -> Result<Attribute, Errno> {
        if self.values[3] > MAX_XATTR_SIZE {
            return Err(Errno::TOOBIG);
        }
        let mut value = vec![0; self.values[3] as usize];
        self.caller.read_into(self.values[2], &mut value)?;
        Ok(Attribute::SetXattr {
            name: self.string(1)?,
            value,
            flags: XattrFlags::from_bits_retain(self.int(4) as u32),
        })
    }

    fn remove_xattr(&self) -> Result<Attribute, Errno> {
        Ok(Attribute::RemoveXattr { name: self.string(1)? })
    }
}

fn open_call(args: OpenArgs) -> Call {
    let writes = WRITE_FLAGS.iter().any(|flag| args.flags.bits() & *flag as u32 != 0);
    // The kernel rejects this pair of flags before it looks at the path.
    let is_invalid = args.flags.contains(OFlags::CREATE | OFlags::DIRECTORY);
    // So it does with a lookup from its cache alone, if the call can create or truncate a file.
    let changes =
        [OFlags::CREATE, OFlags::TRUNC, OFlags::TMPFILE].iter().any(|flag| args.flags.contains(*flag));
    let is_invalid = is_invalid || (changes && args.resolve.contains(ResolveFlags::CACHED));
    if writes && !is_invalid && !args.flags.contains(OFlags::PATH) {
        Call::Open(args)
    } else {
        Call::Harmless
    }
}
