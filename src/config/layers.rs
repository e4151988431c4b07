//! Finds a setting's value in a stack of layers, strongest first, with the table's default at the bottom.
//!
//! A layer is a plain map of keys to text, so another place to keep settings is one more [`Source`] and
//! one more element of the stack.

use std::collections::BTreeMap;

use super::setting::{Alias, Setting};
use super::value::Value;

/// Where a value comes from, with the code that DescribeConfigs gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    StaticBroker = 4,
    Default = 5,
}

/// One place that gives a setting a value, in that key's own unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

pub(super) struct Layers<'a>(pub &'a [(Source, &'a BTreeMap<String, String>)]);

struct Candidate {
    alias: Alias,
    value: Value,
    source: Source,
}

impl Layers<'_> {
    /// Text that does not parse is passed over, so a value stored by another version cannot stop a topic.
    fn candidates(&self, setting: &Setting) -> impl Iterator<Item = Candidate> {
        let unscaled = |key| Alias { key, scale: 1 };
        let written = self.0.iter().flat_map(move |&(source, values)| {
            let topic_key = setting.topic_key.map(unscaled).filter(|_| source == Source::Topic);
            let broker_keys = setting.broker_keys().filter(move |_| source != Source::Topic);
            topic_key.into_iter().chain(broker_keys).filter_map(move |alias| {
                let value = setting.kind.parse(values.get(alias.key)?).ok()?;
                Some(Candidate { alias, value, source })
            })
        });
        // As in Kafka, the default belongs to the weakest key, and is in that key's unit.
        let weakest = setting.broker_keys().last().or(setting.topic_key.map(unscaled));
        written.chain(std::iter::once_with(move || weakest.zip(setting.default_value())).flatten().map(
            |(alias, value)| {
                let value = match value {
                    Value::Number(number) => Value::Number(number / alias.scale),
                    other => other,
                };
                Candidate { alias, value, source: Source::Default }
            },
        ))
    }

    /// The value in force, in the setting's own unit.
    pub fn value(&self, setting: &Setting) -> Option<Value> {
        self.candidates(setting).next().map(|Candidate { alias, value, .. }| match value {
            // -1 means "no limit" in every unit.
            Value::Number(number @ 0..) => Value::Number(number.saturating_mul(alias.scale)),
            other => other,
        })
    }

    pub fn synonyms(&self, setting: &Setting) -> Vec<Synonym> {
        self.candidates(setting)
            .map(|Candidate { alias, value, source }| Synonym {
                name: alias.key,
                value: value.into_text(),
                source,
            })
            .collect()
    }

    /// The value, unless the setting has none or `T` cannot hold it, as an unsigned type cannot hold -1.
    pub fn optional<T: FromValue>(&self, setting: &Setting) -> Option<T> {
        T::from_value(self.value(setting)?)
    }

    /// The value of a setting that has a default, and bounds that fit `T`.
    pub fn get<T: FromValue>(&self, setting: &Setting) -> T {
        self.optional(setting).unwrap_or_else(|| panic!("the field does not match its row: {setting:?}"))
    }
}

pub(super) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($variant:ident => $($target:ty),+;)*) => {$($(
        impl FromValue for $target {
            fn from_value(value: Value) -> Option<Self> {
                let Value::$variant(inner) = value else { return None };
                Self::try_from(inner).ok()
            }
        }
    )+)*};
}

from_value! {
    Bool => bool;
    Number => i16, i32, i64, u64, usize;
    Ratio => f64;
    Text => String;
}
