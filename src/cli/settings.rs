//! The arguments that say which broker is meant, for the commands that work on its directories.

use std::path::PathBuf;

use crate::config::Sources;

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// A Kafka server.properties
    file: Option<PathBuf>,
    /// Sets one key, whatever the file says
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Where the data is kept [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl From<SettingsArgs> for Sources {
    fn from(SettingsArgs { file, overrides, data_dir }: SettingsArgs) -> Self {
        Self { file, overrides, data_dir, ..Self::default() }
    }
}
