//! Makes glibc's allocator return memory to the system. With any other allocator these functions do nothing.

/// Makes glibc return large blocks as soon as they are freed. By default glibc keeps, for each thread, twice the size
/// of the largest block that it has seen.
pub fn limit_kept_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: `mallopt` sets one number, under the allocator's own lock.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}

/// Returns the allocator's free memory to the system. glibc otherwise keeps most of the memory that a large document
/// needed.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` takes the allocator's own locks, and touches no memory that is in use.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
