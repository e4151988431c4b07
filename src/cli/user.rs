//! `weirlog user`: the users who log in with a password.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::access::ask_password;
use super::output::{Table, listed, print, print_json, printable};
use super::remote::{Cluster, Remote};
use super::values::name;
use crate::config::Secret;
use crate::security::read_password;

const EXAMPLES: &str = "\
Examples:
  weirlog user set shop --command-config admin.properties
  weirlog user list --tls-ca ca.pem --user admin";

const SET: &str = "\
Examples:
  weirlog user set shop
  weirlog user set shop --new-password-file shop.password";

const LIST: &str = "\
Examples:
  weirlog user list --json";

const DELETE: &str = "\
Examples:
  weirlog user delete shop";

/// Create, list and delete the users who log in with a password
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
    /// Create a user or change their password, for every mechanism
    #[command(after_help = SET)]
    Set {
        /// The user's name
        #[arg(value_parser = name)]
        name: String,
        /// A file with their password [default: ask]
        #[arg(long, value_name = "FILE")]
        new_password_file: Option<PathBuf>,
    },
    /// List all users
    #[command(after_help = LIST)]
    List,
    /// Delete a user. Their ACLs stay, and their connections last until they must log in again
    #[command(after_help = DELETE)]
    Delete {
        /// The user's name
        #[arg(value_parser = name)]
        name: String,
    },
}

pub fn run(Args { command, json, remote }: Args) -> Result<ExitCode> {
    let report = move |name: &str, field: &str, done: &str| match json {
        true => print_json(&json!({ "name": name, field: true })),
        false => print(format!("{done} user {}.\n", printable(name))),
    };
    remote.run(async move |mut cluster| {
        match command {
            Command::Set { name, new_password_file } => {
                cluster.set_password(&name, &new_password(new_password_file.as_deref())?).await?;
                report(&name, "set", "Set the password of")
            }
            Command::List => list(&mut cluster, json).await,
            Command::Delete { name } => {
                cluster.delete_user(&name).await?;
                report(&name, "deleted", "Deleted")
            }
        }?;
        Ok(ExitCode::SUCCESS)
    })
}

fn new_password(file: Option<&Path>) -> Result<Secret> {
    if let Some(file) = file {
        return Ok(read_password(file)?);
    }
    let ask = |prompt| ask_password(prompt, "--new-password-file");
    let password = ask("New password: ")?;
    ensure!(password == ask("The same again: ")?, "the two passwords differ");
    Ok(password)
}

async fn list(cluster: &mut Cluster, json: bool) -> Result<()> {
    let (mut table, mut users) = (Table::new(&["USER", "MECHANISMS"]), Vec::new());
    for (name, hashes) in cluster.users().await? {
        let mechanisms: Vec<_> = hashes.iter().map(|hash| hash.mechanism().name()).collect();
        table.row(&[&name, &listed(&mechanisms)]);
        users.push(json!({ "name": name, "mechanisms": mechanisms }));
    }
    if json { print_json(&users) } else { print(table) }
}
