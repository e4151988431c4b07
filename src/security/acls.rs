//! The cluster's access rules, and the verdict on one access. A denying rule beats every allowing one.

use std::net::IpAddr;
use std::ops::Bound;

use imbl::{OrdMap, OrdSet};

use super::acl::{Acl, Filter, Kind, Operation, Pattern, Permission, Rule, WILDCARD};
use crate::config::AclPolicy;

#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub principal: &'a str,
    pub host: IpAddr,
}

type ByName = OrdMap<String, OrdSet<Rule>>;

/// A clone shares its structure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    rules: OrdMap<(Kind, Pattern), ByName>,
    count: usize,
}

impl Rule {
    fn covers(&self, caller: Caller<'_>, wanted: Operation) -> bool {
        use Operation::*;
        let implies = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        (self.principal == caller.principal || self.principal == "User:*")
            && (self.operation == wanted
                || self.operation == All
                || (implies && self.permission == Permission::Allow))
            && (self.host == WILDCARD || self.host.parse() == Ok(caller.host))
    }
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let rules = self.rules.get(&(acl.kind, acl.pattern)).and_then(|names| names.get(&acl.name));
        rules.is_some_and(|rules| rules.contains(&acl.rule))
    }

    pub fn add(&mut self, Acl { kind, pattern, name, rule }: Acl) {
        let rules = self.rules.entry((kind, pattern)).or_default().entry(name).or_default();
        self.count += usize::from(rules.insert(rule).is_none());
    }

    pub fn remove(&mut self, acl: &Acl) {
        let Some(names) = self.rules.get_mut(&(acl.kind, acl.pattern)) else { return };
        let Some(rules) = names.get_mut(&acl.name) else { return };
        self.count -= usize::from(rules.remove(&acl.rule).is_some());
        if rules.is_empty() {
            names.remove(&acl.name);
        }
        if names.is_empty() {
            self.rules.remove(&(acl.kind, acl.pattern));
        }
    }

    /// Those of one resource come together.
    pub fn matching(&self, filter: &Filter) -> Vec<Acl> {
        let mut found = Vec::new();
        for (&(kind, pattern), names) in &self.rules {
            if filter.kind.is_some_and(|it| it != kind) || filter.pattern.is_some_and(|it| it != pattern) {
                continue;
            }
            let mut take = |name: &String, rules: &OrdSet<Rule>| {
                let picked = rules.iter().filter(|rule| filter.picks(rule));
                found.extend(picked.map(|rule| Acl {
                    kind,
                    pattern,
                    name: name.clone(),
                    rule: rule.clone(),
                }));
            };
            match &filter.name {
                Some(name) if filter.applying => visit_applying(names, pattern, name, take),
                Some(name) => names.get(name).into_iter().for_each(|rules| take(name, rules)),
                None => names.iter().for_each(|(name, rules)| take(name, rules)),
            }
        }
        found
    }

    pub fn allow(
        &self,
        policy: &AclPolicy,
        caller: Caller<'_>,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> bool {
        if policy.super_users.contains(caller.principal) {
            return true;
        }
        let (mut is_named, mut is_allowed, mut is_denied) = (false, false, false);
        for pattern in [Pattern::Literal, Pattern::Prefixed] {
            let Some(names) = self.rules.get(&(kind, pattern)) else { continue };
            visit_applying(names, pattern, name, |_, rules| {
                is_named = true;
                for rule in [caller.principal, "User:*"].into_iter().flat_map(|it| of_principal(rules, it)) {
                    if rule.covers(caller, operation) {
                        *if rule.permission == Permission::Deny { &mut is_denied } else { &mut is_allowed } =
                            true;
                    }
                }
            });
        }
        !is_denied && (is_allowed || (!is_named && policy.allows_unnamed))
    }

    /// Whether there is any name for which `allow` holds.
    pub fn allow_some(
        &self,
        policy: &AclPolicy,
        caller: Caller<'_>,
        operation: Operation,
        kind: Kind,
    ) -> bool {
        // No resource has a NUL in its name, so such a name meets only prefixes and the wildcard.
        let allow = |name: &str| self.allow(policy, caller, operation, kind, name);
        allow("\0")
            || self.rules.iter().filter(|((of, _), _)| *of == kind).any(|((_, pattern), names)| {
                let suffix = if *pattern == Pattern::Prefixed { "\0" } else { "" };
                let mut own =
                    names.iter().filter(|(_, rules)| rules.iter().any(|rule| rule.covers(caller, operation)));
                own.any(|(name, _)| allow(&format!("{name}{suffix}")))
            })
    }
}

fn of_principal<'a>(rules: &'a OrdSet<Rule>, principal: &'a str) -> impl Iterator<Item = &'a Rule> {
    let first = Rule {
        principal: principal.into(),
        host: String::new(),
        operation: Operation::All,
        permission: Permission::Deny,
    };
    rules.range(first..).take_while(move |rule| rule.principal == principal)
}

/// Visits the entries of one pattern that apply to a resource.
fn visit_applying(
    names: &ByName,
    pattern: Pattern,
    name: &str,
    mut visit: impl FnMut(&String, &OrdSet<Rule>),
) {
    if pattern == Pattern::Literal {
        let keys = [Some(name), (name != WILDCARD).then_some(WILDCARD)].into_iter().flatten();
        return keys.filter_map(|key| names.get_key_value(key)).for_each(|(key, rules)| visit(key, rules));
    }
    // Any further prefix of the name is also one of what the name shares with the entry before it.
    let mut end = Bound::Included(name);
    while let Some((key, rules)) = names.range::<_, str>((Bound::Unbounded, end)).next_back() {
        let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
        end = if shared == key.len() {
            visit(key, rules);
            Bound::Excluded(&name[..shared])
        } else {
            Bound::Included(&name[..name.floor_char_boundary(shared)])
        };
    }
}
