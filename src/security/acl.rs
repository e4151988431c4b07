//! An access rule, and a filter that picks rules, with Kafka's codes. The serde form is the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The one resource of kind `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// As a literal name or a host, it stands for any.
pub(super) const WILDCARD: &str = "*";

macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal $text:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant = $code),*
        }

        impl $name {
            pub const VARIANTS: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::VARIANTS.iter().copied().find(|variant| *variant as i8 == code)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),*
                }
            }
        }
    };
}

coded!(Kind {
    Topic = 2 "topic", Group = 3 "group", Cluster = 4 "cluster", TransactionalId = 5 "transactional-id",
    DelegationToken = 6 "delegation-token", User = 7 "user",
});
coded!(Pattern { Literal = 3 "literal", Prefixed = 4 "prefixed" });
coded!(Permission { Deny = 2 "deny", Allow = 3 "allow" });
coded!(Operation {
    All = 2 "all", Read = 3 "read", Write = 4 "write", Create = 5 "create", Delete = 6 "delete",
    Alter = 7 "alter", Describe = 8 "describe", ClusterAction = 9 "cluster-action",
    DescribeConfigs = 10 "describe-configs", AlterConfigs = 11 "alter-configs",
    IdempotentWrite = 12 "idempotent-write", CreateTokens = 13 "create-tokens",
    DescribeTokens = 14 "describe-tokens", TwoPhaseCommit = 15 "two-phase-commit",
});

impl Kind {
    /// The operations that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// Users' text is quoted, so that it stays on its line of a log.
impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, pattern, name, rule: Rule { principal, host, operation, permission } } = self;
        let [permission, operation, pattern, kind] =
            [permission.name(), operation.name(), pattern.name(), kind.name()];
        write!(out, "{permission} {principal:?} from {host:?} to {operation} {pattern} {kind} {name:?}")
    }
}

/// `None` is any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub pattern: Option<Pattern>,
    pub name: Option<String>,
    /// It picks the rules that apply to `name`, and not only those written with it.
    pub applying: bool,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl Filter {
    pub fn exactly(Acl { kind, pattern, name, rule }: Acl) -> Self {
        Self {
            kind: Some(kind),
            pattern: Some(pattern),
            name: Some(name),
            applying: false,
            principal: Some(rule.principal),
            host: Some(rule.host),
            operation: Some(rule.operation),
            permission: Some(rule.permission),
        }
    }

    pub(super) fn picks(&self, rule: &Rule) -> bool {
        self.principal.as_ref().is_none_or(|it| *it == rule.principal)
            && self.host.as_ref().is_none_or(|it| *it == rule.host)
            && self.operation.is_none_or(|it| it == rule.operation)
            && self.permission.is_none_or(|it| it == rule.permission)
    }
}
