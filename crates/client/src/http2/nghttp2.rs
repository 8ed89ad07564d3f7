//! A thin wrapper around nghttp2's client session, which does the framing, HPACK and flow control
//! of RFC 9113 with no I/O. Streams are known by a slot, which the caller chooses.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::{ptr, slice};

use anyhow::anyhow;
use libnghttp2_sys as sys;
use sys::{nghttp2_frame as Frame, nghttp2_session as Raw};

pub const NO_ERROR: u32 = sys::NGHTTP2_NO_ERROR;
pub const REFUSED_STREAM: u32 = sys::NGHTTP2_REFUSED_STREAM;

/// So large that a reply never waits for us.
const WINDOW_BYTES: i32 = 1 << 30;

/// What a session tells its owner, and asks of it.
pub trait Events {
    /// The server's settings have come.
    fn settings(&mut self);
    fn field(&mut self, slot: usize, name: &[u8], value: &[u8]);
    /// All the fields of a head or of the trailers have come.
    fn fields_end(&mut self, slot: usize);
    fn data(&mut self, slot: usize, data: &[u8]);
    /// The server has sent all of its reply.
    fn reply_end(&mut self, slot: usize);
    fn closed(&mut self, slot: usize, code: u32);
    fn goaway(&mut self, code: u32, reason: &[u8]);
    /// The server has broken the protocol.
    fn violation(&mut self, what: &str);
    /// How much of a request's body is still to be sent.
    fn body_left(&self, slot: usize) -> usize;
    /// Fills `out` with the next bytes of that.
    fn body(&mut self, slot: usize, out: &mut [u8]);
}

/// A header field that is lent to [`Session::submit`].
#[repr(transparent)]
pub struct Field<'a>(sys::nghttp2_nv, PhantomData<&'a [u8]>);

impl<'a> Field<'a> {
    #[inline]
    pub fn new(name: &'a [u8], value: &'a [u8]) -> Self {
        let (namelen, valuelen) = (name.len(), value.len());
        let (name, value) = (name.as_ptr().cast_mut(), value.as_ptr().cast_mut());
        Self(sys::nghttp2_nv { name, value, namelen, valuelen, flags: 0 }, PhantomData)
    }
}

/// Callbacks come only within [`Session::send`] and [`Session::receive`], which first make their
/// `E` the session's user data.
pub struct Session<E>(*mut Raw, PhantomData<E>);

impl<E: Events> Session<E> {
    pub fn new() -> anyhow::Result<Self> {
        let (mut callbacks, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each pointer is used only once its constructor has succeeded, and the session
        // keeps a copy of the callbacks.
        unsafe {
            checked(sys::nghttp2_session_callbacks_new(&mut callbacks))?;
            sys::nghttp2_session_callbacks_set_on_header_callback(callbacks, Some(on_field::<E>));
            sys::nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
                callbacks,
                Some(on_data::<E>),
            );
            sys::nghttp2_session_callbacks_set_on_frame_recv_callback(
                callbacks,
                Some(on_frame::<E>),
            );
            sys::nghttp2_session_callbacks_set_on_frame_send_callback(
                callbacks,
                Some(on_sent::<E>),
            );
            sys::nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(
                callbacks,
                Some(on_invalid::<E>),
            );
            sys::nghttp2_session_callbacks_set_on_stream_close_callback(
                callbacks,
                Some(on_close::<E>),
            );
            let made = sys::nghttp2_session_client_new(&mut raw, callbacks, ptr::null_mut());
            sys::nghttp2_session_callbacks_del(callbacks);
            checked(made)?;
        }
        let session = Self(raw, PhantomData);
        let settings = [
            (sys::NGHTTP2_SETTINGS_ENABLE_PUSH, 0),
            (sys::NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES as u32),
        ]
        .map(|(id, value)| sys::nghttp2_settings_entry { settings_id: id as i32, value });
        // SAFETY: the session is alive, and copies the settings.
        unsafe {
            checked(sys::nghttp2_submit_settings(raw, 0, settings.as_ptr(), settings.len()))?;
            checked(sys::nghttp2_session_set_local_window_size(raw, 0, 0, WINDOW_BYTES))?;
        }
        Ok(session)
    }

    /// The server's limit, or none once it has said GOAWAY or the streams' ids are used up.
    #[inline]
    pub fn streams_max(&self) -> Option<usize> {
        let id = sys::NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS;
        // SAFETY: the session is alive.
        unsafe {
            let is_allowed = sys::nghttp2_session_check_request_allowed(self.0) != 0;
            is_allowed.then(|| sys::nghttp2_session_get_remote_settings(self.0, id) as usize)
        }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        // SAFETY: the session is alive.
        unsafe { sys::nghttp2_session_want_write(self.0) != 0 }
    }

    #[inline]
    pub fn submit(
        &mut self,
        slot: usize,
        fields: &[Field<'_>],
        has_body: bool,
    ) -> anyhow::Result<()> {
        let source = sys::nghttp2_data_source { fd: 0 };
        let body = sys::nghttp2_data_provider2 { source, read_callback: Some(on_body::<E>) };
        let body = if has_body { &raw const body } else { ptr::null() };
        // Null stands for a stream that is not ours.
        let (tag, list) = (ptr::without_provenance_mut(slot + 1), fields.as_ptr().cast());
        // SAFETY: the session is alive, a `Field` is an `nghttp2_nv`, and all is copied and not written.
        checked(unsafe {
            sys::nghttp2_submit_request2(self.0, ptr::null(), list, fields.len(), body, tag)
        })
    }

    /// Appends frames to `out` until there are no more, or it has grown by `room`.
    #[inline]
    pub fn send(&mut self, events: &mut E, out: &mut Vec<u8>, room: usize) -> anyhow::Result<()> {
        let (end, mut frame) = (out.len() + room, ptr::null());
        // SAFETY: `events` outlives the calls, and each frame is valid until the next one.
        unsafe {
            sys::nghttp2_session_set_user_data(self.0, ptr::from_mut(events).cast());
            while out.len() < end {
                match sys::nghttp2_session_mem_send2(self.0, &mut frame) {
                    length @ 1.. => out.extend_from_slice(bytes(frame, length as usize)),
                    result => return checked(result as c_int),
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn receive(&mut self, events: &mut E, bytes: &[u8]) -> anyhow::Result<()> {
        // SAFETY: `events` and `bytes` outlive the call.
        let result = unsafe {
            sys::nghttp2_session_set_user_data(self.0, ptr::from_mut(events).cast());
            sys::nghttp2_session_mem_recv2(self.0, bytes.as_ptr(), bytes.len())
        };
        checked(result.min(0) as c_int)
    }
}

impl<E> Drop for Session<E> {
    fn drop(&mut self) {
        // SAFETY: the session is alive, and deleting it makes no callbacks.
        unsafe { sys::nghttp2_session_del(self.0) }
    }
}

/// The name of an error code of the protocol, such as `CANCEL`.
pub fn code_name(code: u32) -> &'static str {
    // SAFETY: it returns a static string for any code.
    unsafe { CStr::from_ptr(sys::nghttp2_http2_strerror(code)) }.to_str().unwrap_or_default()
}

fn error_text(error: c_int) -> &'static str {
    // SAFETY: it returns a static string for any number.
    unsafe { CStr::from_ptr(sys::nghttp2_strerror(error)) }.to_str().unwrap_or_default()
}

#[inline]
fn checked(result: c_int) -> anyhow::Result<()> {
    if result < 0 { Err(anyhow!("HTTP/2 failed: {}", error_text(result))) } else { Ok(()) }
}

/// # Safety
/// Unless `length` is 0, `start` must point to so many bytes for `'a`.
unsafe fn bytes<'a>(start: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: as the caller has promised.
    if length == 0 { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

/// Calls `visit` with the owner and the slot of a stream, if that is one of ours.
///
/// # Safety
/// `session` and `user` must be those of a callback.
#[inline]
unsafe fn with_stream<E>(
    session: *mut Raw,
    id: i32,
    user: *mut c_void,
    visit: impl FnOnce(&mut E, usize),
) -> c_int {
    // SAFETY: the session is alive, and its user data is an `E` that nothing else uses meanwhile.
    let (tag, events) =
        unsafe { (sys::nghttp2_session_get_stream_user_data(session, id), &mut *user.cast()) };
    if let Some(slot) = tag.addr().checked_sub(1) {
        visit(events, slot);
    }
    0
}

unsafe extern "C" fn on_field<E: Events>(
    session: *mut Raw,
    frame: *const Frame,
    name: *const u8,
    name_length: usize,
    value: *const u8,
    value_length: usize,
    _flags: u8,
    user: *mut c_void,
) -> c_int {
    // SAFETY: nghttp2's arguments are valid during the callback, and every frame starts with `hd`.
    unsafe {
        let (name, value) = (bytes(name, name_length), bytes(value, value_length));
        with_stream(session, (*frame).hd.stream_id, user, |events: &mut E, slot| {
            events.field(slot, name, value)
        })
    }
}

unsafe extern "C" fn on_data<E: Events>(
    session: *mut Raw,
    _flags: u8,
    id: i32,
    data: *const u8,
    length: usize,
    user: *mut c_void,
) -> c_int {
    // SAFETY: nghttp2's arguments are valid during the callback.
    unsafe {
        with_stream(session, id, user, |events: &mut E, slot| {
            events.data(slot, bytes(data, length))
        })
    }
}

unsafe extern "C" fn on_frame<E: Events>(
    session: *mut Raw,
    frame: *const Frame,
    user: *mut c_void,
) -> c_int {
    // SAFETY: nghttp2's arguments are valid during the callback, and `hd` says which member a frame is.
    unsafe {
        let head = (*frame).hd;
        match head.type_.into() {
            sys::NGHTTP2_SETTINGS => (*user.cast::<E>()).settings(),
            sys::NGHTTP2_GOAWAY => {
                let goaway = (*frame).goaway;
                let reason = bytes(goaway.opaque_data, goaway.opaque_data_len);
                (*user.cast::<E>()).goaway(goaway.error_code, reason);
            }
            kind @ (sys::NGHTTP2_HEADERS | sys::NGHTTP2_DATA) => {
                with_stream(session, head.stream_id, user, |events: &mut E, slot| {
                    if kind == sys::NGHTTP2_HEADERS {
                        events.fields_end(slot);
                    }
                    if head.flags & sys::NGHTTP2_FLAG_END_STREAM as u8 != 0 {
                        events.reply_end(slot);
                    }
                });
            }
            _ => {}
        }
    }
    0
}

/// nghttp2 sends GOAWAY of its own accord when the server has made an error of the connection.
unsafe extern "C" fn on_sent<E: Events>(
    _: *mut Raw,
    frame: *const Frame,
    user: *mut c_void,
) -> c_int {
    // SAFETY: nghttp2's arguments are valid during the callback, and `hd` says which member a frame is.
    unsafe {
        if (*frame).hd.type_ == sys::NGHTTP2_GOAWAY as u8 {
            (*user.cast::<E>()).violation(code_name((*frame).goaway.error_code));
        }
    }
    0
}

unsafe extern "C" fn on_invalid<E: Events>(
    _: *mut Raw,
    _: *const Frame,
    error: c_int,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the user data is an `E` that nothing else uses meanwhile.
    unsafe { (*user.cast::<E>()).violation(error_text(error)) };
    0
}

unsafe extern "C" fn on_close<E: Events>(
    session: *mut Raw,
    id: i32,
    code: u32,
    user: *mut c_void,
) -> c_int {
    // SAFETY: nghttp2's arguments are valid during the callback.
    unsafe { with_stream(session, id, user, |events: &mut E, slot| events.closed(slot, code)) }
}

unsafe extern "C" fn on_body<E: Events>(
    session: *mut Raw,
    id: i32,
    out: *mut u8,
    room: usize,
    flags: *mut u32,
    _: *mut sys::nghttp2_data_source,
    user: *mut c_void,
) -> isize {
    let (mut length, mut left) = (0, 0);
    // SAFETY: nghttp2's arguments are valid during the callback, and `out` is initialised before it is lent.
    unsafe {
        with_stream(session, id, user, |events: &mut E, slot| {
            left = events.body_left(slot);
            length = left.min(room);
            out.write_bytes(0, length);
            events.body(slot, slice::from_raw_parts_mut(out, length));
        });
        if length == left {
            *flags |= sys::NGHTTP2_DATA_FLAG_EOF;
        }
    }
    length as isize
}
