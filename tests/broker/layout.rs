//! The rules of the source tree.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![(path.to_owned(), fs::read_to_string(path).unwrap())],
    }
}

#[test]
fn a_module_imports_only_from_those_listed_before_it() {
    let root = fs::read_to_string("src/lib.rs").unwrap();
    let order: Vec<_> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(order[0], "types");
    assert!(!fs::read_to_string("src/types.rs").unwrap().contains("crate::"));
    for (index, module) in order.iter().enumerate().skip(1) {
        for (path, text) in sources(&Path::new("src").join(module)) {
            for used in text
                .split("crate::")
                .skip(1)
                .map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next().unwrap())
            {
                assert!(order[..=index].contains(&used), "{} uses crate::{used}", path.display());
            }
        }
    }
}

#[test]
fn each_sharp_tool_stays_in_its_own_module() {
    let homes = [
        ("glommio::", "src/platform/uring"),
        ("allow(unsafe_code)", "src/platform/uring"),
        ("openraft::", "src/cluster/quorum"),
    ];
    for (path, text) in sources(Path::new("src")) {
        for (tool, home) in homes {
            assert!(path.starts_with(home) || !text.contains(tool), "{} uses {tool}", path.display());
        }
    }
}
