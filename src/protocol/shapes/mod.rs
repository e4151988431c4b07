//! The requests that we serve: each one's versions, and its shape for the guard.
//!
//! A field's name is only for the reader. `[a..=b]` limits it to versions, and `#n` gives its tag.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use super::guard::Kind::{Array, Bytes, Fixed, Text};
use super::guard::{Field, Kind};

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub shape: Kind,
}

const BOOL: Kind = Fixed(1);
const I8: Kind = Fixed(1);
const I16: Kind = Fixed(2);
const I32: Kind = Fixed(4);
const I64: Kind = Fixed(8);
const UUID: Kind = Fixed(16);

macro_rules! fields {
    ($($name:ident $([$($versions:tt)*])? $(#$tag:literal)? : $kind:expr),* $(,)?) => {
        Kind::Struct(&[$(Field {
            kind: $kind,
            versions: fields!(@versions $($($versions)*)?),
            tag: fields!(@tag $($tag)?),
        }),*])
    };
    (@versions) => { 0..=i16::MAX };
    (@versions $first:literal ..) => { $first..=i16::MAX };
    (@versions $($range:tt)*) => { $($range)* };
    (@tag) => { None };
    (@tag $tag:literal) => { Some($tag) };
}

macro_rules! array {
    ($($fields:tt)*) => { Array(&fields!($($fields)*)) };
}

macro_rules! apis {
    ($($key:ident $versions:expr => $fields:tt)*) => {
        pub static APIS: &[Api] = &[$(Api { key: ApiKey::$key, versions: $versions, shape: fields! $fields }),*];
    };
}

// After the macros, which they use.
mod admin;
mod data;
mod groups;
mod security;
mod transactions;

pub fn apis() -> impl Iterator<Item = &'static Api> {
    [data::APIS, groups::APIS, transactions::APIS, admin::APIS, security::APIS].into_iter().flatten()
}

pub fn is_for_groups(key: ApiKey) -> bool {
    groups::APIS.iter().any(|api| api.key == key)
}

pub fn is_for_transactions(key: ApiKey) -> bool {
    transactions::APIS.iter().any(|api| api.key == key)
}

pub fn is_for_security(key: ApiKey) -> bool {
    security::APIS.iter().any(|api| api.key == key)
}
