//! Turns a certificate's subject into a user's name, by Kafka's `ssl.principal.mapping.rules`.

use anyhow::{Context, Result};
use regex_lite::Regex;
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// The first that matches decides.
pub(super) struct NameRules(Vec<NameRule>);

struct NameRule {
    pattern: Regex,
    replacement: String,
    change_case: fn(&str) -> String,
}

impl NameRules {
    pub fn parse(text: &str) -> Result<Self> {
        let rule = Regex::new(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")?;
        let group = Regex::new(r"\\(.)|\$(\d)")?;
        let (mut rest, mut rules) = (if text.trim().is_empty() { "DEFAULT" } else { text }, Vec::new());
        while !rest.trim().is_empty() {
            let found = rule
                .captures(rest)
                .context("expected a list of RULE:PATTERN/REPLACEMENT/[L|U] and DEFAULT")?;
            let part = |index, default| found.get(index).map_or(default, |it| it.as_str());
            // Java reads `$1a` as group 1 and a letter, and this library as a group named `1a`.
            let replacement =
                group.replace_all(part(2, "$0"), |it: &regex_lite::Captures<'_>| match it.get(1) {
                    Some(escaped) => escaped.as_str().replace('$', "$$"),
                    None => format!("${{{}}}", &it[2]),
                });
            rules.push(NameRule {
                pattern: Regex::new(&format!("^(?:{})$", part(1, "(?s).*").replace("\\/", "/")))?,
                replacement: replacement.into_owned(),
                change_case: match part(3, "") {
                    "L" => str::to_lowercase,
                    "U" => str::to_uppercase,
                    _ => str::to_owned,
                },
            });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(rules))
    }

    fn apply(&self, subject: &str) -> Option<String> {
        let rule = self.0.iter().find(|rule| rule.pattern.is_match(subject))?;
        Some((rule.change_case)(&rule.pattern.replace(subject, &rule.replacement)))
    }

    pub fn user(&self, certificate: &[u8]) -> Result<String> {
        let certificate = Certificate::from_der(certificate).context("its certificate cannot be read")?;
        let subject = certificate.tbs_certificate().subject().to_string();
        let user = self.apply(&subject).filter(|user| !user.is_empty());
        user.with_context(|| format!("ssl.principal.mapping.rules gives no name for {subject:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_decides() {
        let rules = r"RULE:^CN=(.*?),OU=Apps$/$1_app/U, RULE:CN=([^,]*),O=a\/b/$1@\/\$/L,DEFAULT";
        let rules = NameRules::parse(rules).unwrap();
        let users =
            ["CN=billing,OU=Apps", "CN=Ann,O=a/b", "CN=Ann,O=a/b,C=PT"].map(|it| rules.apply(it).unwrap());
        assert_eq!(users, ["BILLING_APP", "ann@/$", "CN=Ann,O=a/b,C=PT"]);
        assert_eq!(NameRules::parse("RULE:CN=x/y/").unwrap().apply("CN=z"), None);
        for bad in ["RULE:a/b", "RULE:(/b/", "DEFAULT,x"] {
            assert!(NameRules::parse(bad).is_err(), "{bad}");
        }
    }
}
