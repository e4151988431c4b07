//! The one line of JAAS in which Kafka keeps names and passwords. No error repeats any of it.

use std::collections::BTreeMap;

use super::protection::Secret;

pub(super) type Options = BTreeMap<String, Secret>;

const MALFORMED: &str =
    "expected a login module, `required`, options such as username=\"NAME\", and a final `;`";

pub(super) fn parse(text: &str) -> Result<Options, &'static str> {
    let mut rest = text;
    let (module, flag) = (word(&mut rest)?, word(&mut rest)?);
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_ascii_lowercase()) {
        return Err(MALFORMED);
    }
    if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
        return Err("expected PlainLoginModule or ScramLoginModule");
    }
    let mut options = Options::new();
    while rest.trim() != ";" {
        let key = word(&mut rest)?;
        rest = rest.trim_start().strip_prefix('=').ok_or(MALFORMED)?;
        options.insert(key, Secret(word(&mut rest)?));
    }
    Ok(options)
}

fn word(rest: &mut &str) -> Result<String, &'static str> {
    let text = rest.trim_start();
    let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let end = text.find(|c: char| c.is_whitespace() || "=;".contains(c)).filter(|end| *end > 0);
        let (bare, after) = text.split_at(end.ok_or(MALFORMED)?);
        *rest = after;
        return Ok(bare.to_owned());
    };
    let (mut chars, mut word) = (text[1..].chars(), String::new());
    loop {
        match chars.next().ok_or(MALFORMED)? {
            '\\' => word.push(chars.next().ok_or(MALFORMED)?),
            c if c == quote => break,
            c => word.push(c),
        }
    }
    *rest = chars.as_str();
    Ok(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_bare_or_quoted_and_hold_anything() {
        let options =
            parse(r#"a.ScramLoginModule Required username = bob password="p \"=;\\" user_é='x"y' ;"#)
                .unwrap();
        let pairs: Vec<_> = options.iter().map(|(key, value)| (&**key, &*value.0)).collect();
        assert_eq!(pairs, [("password", r#"p "=;\"#), ("user_é", "x\"y"), ("username", "bob")]);
    }

    #[test]
    fn what_is_cut_short_or_for_another_module_is_refused() {
        for rest in ["", "required", "required a;", "required a=\"b;", "required a=b", "a=b;", "required; x"]
        {
            assert_eq!(parse(&format!("PlainLoginModule {rest}")), Err(MALFORMED), "{rest}");
        }
        assert!(parse("Krb5LoginModule required;").unwrap_err().contains("ScramLoginModule"));
    }
}
