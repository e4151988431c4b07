//! ACLs and their filters as requests carry them. Several messages have the same seven fields under other names.

use kafka_protocol::protocol::StrBytes;

use super::text;
use crate::security::{Acl, Filter, Kind, Operation, Pattern, Permission, Rule};

const ANY: i8 = 1;
const MATCH: i8 = 2;

pub struct AclFields<T = StrBytes> {
    pub kind: i8,
    pub name: T,
    pub pattern: i8,
    pub principal: T,
    pub host: T,
    pub operation: i8,
    pub permission: i8,
}

pub type FilterFields = AclFields<Option<StrBytes>>;

impl From<&Acl> for AclFields {
    fn from(Acl { kind, pattern, name, rule }: &Acl) -> Self {
        Self {
            kind: *kind as i8,
            name: text(name),
            pattern: *pattern as i8,
            principal: text(&rule.principal),
            host: text(&rule.host),
            operation: rule.operation as i8,
            permission: rule.permission as i8,
        }
    }
}

impl AclFields {
    /// `None` if a code is unknown, or is one for filters.
    pub fn read(&self) -> Option<Acl> {
        let rule = Rule {
            principal: self.principal.to_string(),
            host: self.host.to_string(),
            operation: Operation::from_code(self.operation)?,
            permission: Permission::from_code(self.permission)?,
        };
        Some(Acl {
            kind: Kind::from_code(self.kind)?,
            pattern: Pattern::from_code(self.pattern)?,
            name: self.name.to_string(),
            rule,
        })
    }
}

impl From<&Filter> for FilterFields {
    fn from(filter: &Filter) -> Self {
        Self {
            kind: filter.kind.map_or(ANY, |it| it as i8),
            name: filter.name.as_deref().map(text),
            pattern: filter.pattern.map_or(if filter.applying { MATCH } else { ANY }, |it| it as i8),
            principal: filter.principal.as_deref().map(text),
            host: filter.host.as_deref().map(text),
            operation: filter.operation.map_or(ANY, |it| it as i8),
            permission: filter.permission.map_or(ANY, |it| it as i8),
        }
    }
}

impl FilterFields {
    /// `None` if a code is unknown.
    pub fn read(&self) -> Option<Filter> {
        fn unless_any<T>(code: i8, read: fn(i8) -> Option<T>) -> Option<Option<T>> {
            if code == ANY { Some(None) } else { read(code).map(Some) }
        }
        let (applying, owned) =
            (self.pattern == MATCH, |it: &Option<StrBytes>| it.as_deref().map(str::to_owned));
        Some(Filter {
            kind: unless_any(self.kind, Kind::from_code)?,
            pattern: if applying { None } else { unless_any(self.pattern, Pattern::from_code)? },
            name: owned(&self.name),
            applying,
            principal: owned(&self.principal),
            host: owned(&self.host),
            operation: unless_any(self.operation, Operation::from_code)?,
            permission: unless_any(self.permission, Permission::from_code)?,
        })
    }
}
