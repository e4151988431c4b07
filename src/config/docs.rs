//! Keeps the tables in `docs/configuration.md` equal to the settings table.

use std::{env, fs};

use super::setting::{Setting, Support};
use super::table;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const REWRITE: &str = "WEIRLOG_REWRITE_DOCS";

fn section(setting: &Setting) -> &'static str {
    match (setting.topic_key, setting.support) {
        _ if setting.is_for_security => "security",
        (None, _) if setting.broker_key.is_some_and(|key| key.starts_with("weirlog.")) => "weirlog",
        (None, _) => "broker",
        (Some(_), Support::Ignored { .. }) => "ignored",
        (Some(_), _) => "topic",
    }
}

fn row(setting: &Setting) -> String {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let broker_keys: Vec<_> = setting.broker_keys().map(|alias| code(alias.key)).collect();
    let mut cells: Vec<_> = setting.topic_key.map(code).into_iter().collect();
    cells.extend([
        broker_keys.join(", "),
        code(setting.default.unwrap_or_default()),
        setting.kind.accepts(),
        setting.documentation(),
    ]);
    format!("| {} |\n", cells.join(" | "))
}

fn render(name: &str) -> String {
    let header = match name {
        "broker" | "weirlog" | "security" => "| Key | Default | Accepts | Meaning |\n|---|---|---|---|\n",
        _ => "| Topic key | Broker keys | Default | Accepts | Meaning |\n|---|---|---|---|---|\n",
    };
    let rows: String = table::ALL.iter().filter(|setting| section(setting) == name).map(|s| row(s)).collect();
    format!("{header}{rows}")
}

#[test]
fn documented_tables_match_the_settings() {
    let current = fs::read_to_string(PATH).unwrap();
    let mut expected = current.clone();
    for name in ["broker", "weirlog", "security", "topic", "ignored"] {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = expected.find(&marker).unwrap_or_else(|| panic!("{PATH} lacks {marker}")) + marker.len();
        let length = expected[start..].find("<!-- end -->").expect("a generated table has an end marker");
        expected.replace_range(start..start + length, &render(name));
    }
    if env::var_os(REWRITE).is_some() {
        fs::write(PATH, expected).unwrap();
    } else {
        assert!(current == expected, "{PATH} is out of date: run this test with {REWRITE}=1");
    }
}
