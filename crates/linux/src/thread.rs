//! Detached threads that either start or return an error.
//!
//! A `std::thread` maps a signal stack once it is running, and aborts the whole process if that
//! fails. It also doubles the mappings per thread, of which a process may have about 65,000.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::{io, ptr};

pub fn spawn_detached<F>(stack_bytes: usize, body: F) -> io::Result<()>
where
    F: FnOnce() + Send + 'static,
{
    extern "C" fn start<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn_detached` leaked a `Box<F>` for this thread alone.
        unsafe { Box::from_raw(body.cast::<F>())() };
        ptr::null_mut()
    }

    let body = Box::into_raw(Box::new(body));
    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    let mut thread = MaybeUninit::uninit();
    // SAFETY: the attributes are initialised first and destroyed last, and `start::<F>` expects
    // what `body` points to.
    let errno = unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, stack_bytes.max(libc::PTHREAD_STACK_MIN));
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let errno = libc::pthread_create(thread.as_mut_ptr(), attributes, start::<F>, body.cast());
        libc::pthread_attr_destroy(attributes);
        errno
    };
    if errno == 0 {
        return Ok(());
    }
    // SAFETY: no thread was started, so the box is still ours.
    drop(unsafe { Box::from_raw(body) });
    Err(io::Error::from_raw_os_error(errno))
}
