//! The requests of consumer groups.

use super::*;

apis! {
    FindCoordinator 0..=6 => { key[0..=3]: Text, key_type[1..]: I8, keys[4..]: Array(&Text) }
}
