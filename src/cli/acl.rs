//! `weirlog acl`: who may do what.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::output::{Table, counted, note, print, print_json};
use super::remote::{Cluster, Remote};
use super::values::name;
use crate::security::{Acl, CLUSTER_NAME, Filter, Kind, Operation, Pattern, Permission, Rule};

const EXAMPLES: &str = "\
Examples:
  weirlog acl allow shop --producer --topic orders
  weirlog acl list --topic orders";

const ALLOW: &str = "\
Examples:
  weirlog acl allow shop --consumer --topic orders --group billing
  weirlog acl allow shop --operation all --prefix --topic shop. --group shop.
  weirlog acl allow CN=monitor --operation describe --cluster --topic '*'";

const DENY: &str = "\
Examples:
  weirlog acl deny '*' --operation delete --topic orders";

const LIST: &str = "\
Examples:
  weirlog acl list
  weirlog acl list shop --json
  weirlog acl list --topic orders      also those that cover it by a prefix or *";

const REMOVE: &str = "\
Examples:
  weirlog acl remove shop --operation write --topic orders
  weirlog acl remove shop              every rule for shop, allowing or denying";

/// Allow, deny, list and remove access rules
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add rules that allow
    #[command(after_help = ALLOW)]
    Allow(Rules),
    /// Add rules that deny, which beat those that allow
    #[command(after_help = DENY)]
    Deny(Rules),
    /// List the rules, or those for a user or a resource
    #[command(after_help = LIST)]
    List {
        /// Only the rules written for this user
        #[arg(value_name = "USER", value_parser = principal)]
        principal: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Remove a user's rules, or those of them that the flags name
    #[command(after_help = REMOVE)]
    Remove(Rules),
}

#[derive(clap::Args)]
struct Resources {
    /// A topic, or * for all. May be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    topic: Vec<String>,
    /// A group, or * for all. May be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    group: Vec<String>,
    /// A transactional id, or * for all. May be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
}

#[derive(clap::Args)]
struct Rules {
    /// A user's name, a certificate's subject, or * for all
    #[arg(value_name = "USER", value_parser = principal)]
    principal: String,
    #[command(flatten)]
    resources: Resources,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
    /// Operations, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = operation())]
    operation: Vec<Operation>,
    /// What a producer needs: write, describe and create
    #[arg(long)]
    producer: bool,
    /// What a consumer needs: read and describe
    #[arg(long)]
    consumer: bool,
    /// Only for connections from this address
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
}

fn principal(text: &str) -> Result<String, String> {
    name(text.strip_prefix("User:").unwrap_or(text)).map(|user| format!("User:{user}"))
}

fn operation() -> impl TypedValueParser<Value = Operation> {
    let named = |text: String| Operation::VARIANTS.iter().find(|it| it.name().eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(Operation::VARIANTS.iter().map(|it| it.name()))
        .map(move |text| *named(text).expect("it is a possible value"))
}

impl Resources {
    fn named(&self) -> Vec<(Kind, &str)> {
        let lists = [
            (Kind::Topic, &self.topic),
            (Kind::Group, &self.group),
            (Kind::TransactionalId, &self.transactional_id),
        ];
        let named = lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, &**name)));
        named.chain(self.cluster.then_some((Kind::Cluster, CLUSTER_NAME))).collect()
    }
}

impl Rules {
    fn names_operations(&self) -> bool {
        self.producer || self.consumer || !self.operation.is_empty()
    }

    fn operations(&self, kind: Kind) -> BTreeSet<Operation> {
        use Operation::{All, Create, Describe, Read, Write};
        let (producing, consuming): (&[_], &[_]) = match kind {
            Kind::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            Kind::Group => (&[], &[Read]),
            Kind::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let roles =
            producing.iter().filter(|_| self.producer).chain(consuming.iter().filter(|_| self.consumer));
        let named = self.operation.iter().filter(|it| **it == All || kind.operations().contains(it));
        roles.chain(named).copied().collect()
    }

    fn pattern(&self, kind: Kind) -> Pattern {
        if self.prefix && kind != Kind::Cluster { Pattern::Prefixed } else { Pattern::Literal }
    }

    /// Refuses a resource or an operation that would end up in no rule.
    fn acls(&self, permission: Permission) -> Result<Vec<Acl>> {
        ensure!(self.names_operations(), "give --operation, --producer or --consumer");
        let (mut acls, host) = (Vec::new(), self.host.map_or("*".to_owned(), |host| host.to_string()));
        for (kind, name) in self.resources.named() {
            let is_starred_prefix = name == "*" && self.pattern(kind) == Pattern::Prefixed;
            ensure!(!is_starred_prefix, "'*' means every {} only without --prefix", kind.name());
            let operations = self.operations(kind);
            let offered: Vec<_> = kind.operations().iter().map(|it| it.name()).collect();
            ensure!(
                !operations.is_empty(),
                "a {} has only these operations: {}",
                kind.name(),
                offered.join(", ")
            );
            acls.extend(operations.into_iter().map(|operation| {
                let rule =
                    Rule { principal: self.principal.clone(), host: host.clone(), operation, permission };
                Acl { kind, pattern: self.pattern(kind), name: name.to_owned(), rule }
            }));
        }
        ensure!(!acls.is_empty(), "give --topic, --group, --transactional-id or --cluster");
        for operation in &self.operation {
            let is_used = acls.iter().any(|acl| acl.rule.operation == *operation);
            ensure!(is_used, "none of those resources has the operation {}", operation.name());
        }
        Ok(acls)
    }

    fn picks(&self, acl: &Acl) -> bool {
        let named = self.resources.named();
        let is_named = named.contains(&(acl.kind, &acl.name)) && acl.pattern == self.pattern(acl.kind);
        (is_named || named.is_empty() && (!self.prefix || acl.pattern == Pattern::Prefixed))
            && (!self.names_operations() || self.operations(acl.kind).contains(&acl.rule.operation))
            && self.host.is_none_or(|host| acl.rule.host.parse() == Ok(host))
    }
}

pub fn run(Args { command, json, remote }: Args) -> Result<ExitCode> {
    remote.run(async move |mut cluster| {
        let (acls, done) = match command {
            Command::Allow(rules) => (add(&mut cluster, &rules, Permission::Allow).await?, Some("Added")),
            Command::Deny(rules) => (add(&mut cluster, &rules, Permission::Deny).await?, Some("Added")),
            Command::List { principal, resources } => {
                (list(&mut cluster, principal, &resources).await?, None)
            }
            Command::Remove(rules) => (remove(&mut cluster, &rules).await?, Some("Removed")),
        };
        if let Some(done) = done.filter(|_| !json) {
            note(&format!("{done} {}:", counted(acls.len(), "rule")));
        }
        show(&acls, json).map(|()| ExitCode::SUCCESS)
    })
}

async fn add(cluster: &mut Cluster, rules: &Rules, permission: Permission) -> Result<Vec<Acl>> {
    let acls = rules.acls(permission)?;
    cluster.add_acls(&acls).await?;
    Ok(acls)
}

async fn list(cluster: &mut Cluster, principal: Option<String>, resources: &Resources) -> Result<Vec<Acl>> {
    let (all, named, mut found) =
        (Filter { principal, ..Filter::default() }, resources.named(), BTreeSet::new());
    if named.is_empty() {
        found.extend(cluster.acls(&all).await?);
    }
    for (kind, name) in named {
        let filter = Filter { kind: Some(kind), name: Some(name.to_owned()), applying: true, ..all.clone() };
        found.extend(cluster.acls(&filter).await?);
    }
    Ok(found.into_iter().collect())
}

async fn remove(cluster: &mut Cluster, rules: &Rules) -> Result<Vec<Acl>> {
    let mut acls =
        cluster.acls(&Filter { principal: Some(rules.principal.clone()), ..Filter::default() }).await?;
    acls.retain(|acl| rules.picks(acl));
    ensure!(
        !acls.is_empty(),
        "{} has no such rule; `weirlog acl list` shows those that there are",
        rules.principal
    );
    cluster.remove_acls(&acls).await?;
    Ok(acls)
}

fn show(acls: &[Acl], json: bool) -> Result<()> {
    let mut table =
        Table::new(&["PERMISSION", "PRINCIPAL", "HOST", "OPERATION", "RESOURCE", "PATTERN", "NAME"]);
    let mut objects = Vec::new();
    for Acl { kind, pattern, name, rule: Rule { principal, host, operation, permission } } in acls {
        let [permission, operation, kind, pattern] =
            [permission.name(), operation.name(), kind.name(), pattern.name()];
        table.row(&[&permission, principal, host, &operation, &kind, &pattern, name]);
        objects.push(json!({
            "permission": permission, "principal": principal, "host": host, "operation": operation,
            "resource": kind, "pattern": pattern, "name": name,
        }));
    }
    if json { print_json(&objects) } else { print(table) }
}
