//! onecore is a set of programs; see its README. This library only lets them share code.

#[doc(hidden)]
pub mod http_serve;
