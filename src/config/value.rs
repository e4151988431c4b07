//! The types a setting can have: how each is parsed, bounded and explained.

use std::collections::BTreeSet;

use super::units::{format_size, parse_cpu_list, parse_size};

/// A type with its bounds, which are inclusive.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Bool,
    /// A 16-bit number of at least this much.
    Short(i16),
    Int(i32, i32),
    /// A 64-bit number of at least this much.
    Long(i64),
    /// Bytes with an optional unit. Kafka's own keys take none, so that one file serves both brokers.
    Size(i64, i64),
    /// A number from 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Text,
    /// Text that is never shown.
    Password,
    List,
    Cpus,
    GzipLevel,
    ThrottledReplicas,
}

/// A setting's type, with the code that DescribeConfigs gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Bool(bool),
    Number(i64),
    Ratio(f64),
    Text(String),
}

impl Value {
    /// The value as Kafka prints it.
    pub fn into_text(self) -> String {
        match self {
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Ratio(ratio) => format!("{ratio:?}"),
            Self::Text(text) => text,
        }
    }
}

/// The items of a comma-separated list, without blanks and empty items.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    /// The error is Kafka's wording where Kafka has the type, since clients show it to their users.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let text = text.trim();
        let int = || text.parse::<i32>().map(i64::from).map_err(|_| "Not a number of type INT");
        let list = || {
            let mut seen = BTreeSet::new();
            Ok(Value::Text(items(text).filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")))
        };
        match self {
            Self::Bool => match text.to_ascii_lowercase().parse() {
                Ok(flag) => Ok(Value::Bool(flag)),
                Err(_) => Err("Expected value to be either true or false".into()),
            },
            Self::Short(min) => within(int()?, min.into(), i16::MAX.into()).map(Value::Number),
            Self::Int(min, max) => within(int()?, min.into(), max.into()).map(Value::Number),
            Self::Long(min) => {
                let number = text.parse().map_err(|_| "Not a number of type LONG")?;
                within(number, min, i64::MAX).map(Value::Number)
            }
            Self::Size(min, max) => {
                let bytes = i64::try_from(parse_size(text)?).map_err(|_| "the size is too large")?;
                within(bytes, min, max).map(Value::Number)
            }
            Self::Ratio => {
                let ratio = text.parse().ok().filter(|ratio: &f64| !ratio.is_nan());
                within(ratio.ok_or("Not a number of type DOUBLE")?, 0.0, 1.0).map(Value::Ratio)
            }
            Self::OneOf(choices) => one_of(text, choices).map(|()| Value::Text(text.to_owned())),
            Self::AnyOf(choices) => {
                items(text).try_for_each(|item| one_of(item, choices)).and_then(|()| list())
            }
            Self::Text | Self::Password => Ok(Value::Text(text.to_owned())),
            Self::List => list(),
            Self::Cpus => parse_cpu_list(text).and_then(|_| list()),
            Self::GzipLevel => match int()? {
                level @ (-1 | 1..=9) => Ok(Value::Number(level)),
                _ => Err("Value must be between 1 and 9 or equal to -1".into()),
            },
            Self::ThrottledReplicas if text == "*" || items(text).all(|item| replica(item).is_some()) => {
                list()
            }
            Self::ThrottledReplicas => {
                Err("Value must be the literal '*' or a list of replicas in the following \
                                            format: [partitionId]:[brokerId],[partitionId]:[brokerId],..."
                    .into())
            }
        }
    }

    /// What `parse` accepts, for messages and the documentation.
    pub fn accepts(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Short(min) => Self::Int(min.into(), i16::MAX.into()).accepts(),
            Self::Int(min, max) => format!("an integer from {min} to {max}"),
            Self::Long(i64::MIN) => "an integer".into(),
            Self::Long(min) => format!("an integer from {min}"),
            Self::Size(min, i64::MAX) => format!("a size from {}", format_size(min)),
            Self::Size(min, max) => format!("a size from {} to {}", format_size(min), format_size(max)),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::OneOf(choices) => format!("one of {}", choices.join(", ")),
            Self::AnyOf(choices) => format!("any of {}", choices.join(", ")),
            Self::Text => "text".into(),
            Self::Password => "secret text".into(),
            Self::List => "a list".into(),
            Self::Cpus => "distinct CPUs such as 0-3,8".into(),
            Self::GzipLevel => "-1, or an integer from 1 to 9".into(),
            Self::ThrottledReplicas => "* or a list of PARTITION:BROKER".into(),
        }
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Bool => ValueType::Boolean,
            Self::Short(_) => ValueType::Short,
            Self::Int(..) | Self::GzipLevel => ValueType::Int,
            Self::Long(_) | Self::Size(..) => ValueType::Long,
            Self::Ratio => ValueType::Double,
            Self::Password => ValueType::Password,
            Self::OneOf(_) | Self::Text => ValueType::String,
            Self::AnyOf(_) | Self::List | Self::Cpus | Self::ThrottledReplicas => ValueType::List,
        }
    }
}

fn within<T: PartialOrd + std::fmt::Display>(number: T, min: T, max: T) -> Result<T, String> {
    if number < min {
        Err(format!("Value must be at least {min}"))
    } else if number > max {
        Err(format!("Value must be no more than {max}"))
    } else {
        Ok(number)
    }
}

fn one_of(text: &str, choices: &[&str]) -> Result<(), String> {
    if choices.contains(&text) {
        Ok(())
    } else {
        Err(format!("String must be one of: {}", choices.join(", ")))
    }
}

/// The two numbers of `PARTITION:BROKER`.
pub(super) fn replica(item: &str) -> Option<(i32, i32)> {
    let number = |text: &str| text.parse().ok().filter(|number| *number >= 0);
    let (partition, broker) = item.split_once(':')?;
    number(partition).zip(number(broker))
}
