//! The parts of a page. Each takes plain text and escapes it, except where it says that it takes markup.

use super::summary::{Finding, Grid, Tone};
use crate::cli::output::printable;

pub fn escape(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(printable).collect();
    lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn cells(tag: &str, texts: &[String]) -> String {
    let cell = |text: &String| match text.chars().next() {
        None => element(tag, "–"),
        // In a narrow column a figure keeps its unit, and its ratio may go below.
        Some('0'..='9') => element(tag, &text.replace(' ', "\u{a0}").replace("\u{a0}(", " (")),
        Some(_) => element(tag, text),
    };
    texts.iter().map(cell).collect()
}

pub fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape(text))
}

/// `body` is markup. The policy keeps the page from loading or running anything.
pub fn document(title: &str, body: &[String]) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         {}\n<style>\n{}</style>\n<main>\n{}\n{}</main>\n</html>\n",
        element("title", title),
        include_str!("page.css"),
        element("h1", title),
        body.concat(),
    )
}

/// `parts` are markup. Without any there is no section.
pub fn section(title: &str, note: &str, parts: impl IntoIterator<Item = String>) -> String {
    let parts: String = parts.into_iter().collect();
    if parts.is_empty() {
        return parts;
    }
    let (title, note) = (element("h2", title), element("p", note));
    format!("<section>{title}{note}<div class=\"parts\">{parts}</div></section>\n")
}

/// The gravest first.
pub fn findings(findings: &[Finding]) -> String {
    let tones =
        [(Tone::Bad, "bad"), (Tone::Warning, "warning"), (Tone::Good, "good"), (Tone::Plain, "plain")];
    let items = tones.into_iter().flat_map(|(wanted, class)| {
        let texts = findings.iter().filter(move |(tone, _)| *tone == wanted);
        texts.map(move |(_, text)| format!("<li class=\"{class}\">{}</li>", escape(text)))
    });
    format!("<ul class=\"findings\">{}</ul>\n", items.collect::<String>())
}

/// Each is a label, a figure and a line under it.
pub fn tiles(tiles: impl Iterator<Item = [String; 3]>) -> String {
    let tiles = tiles.map(|[label, figure, detail]| {
        format!("<div>{}{}{}</div>", element("span", &label), element("b", &figure), element("span", &detail))
    });
    format!("<div class=\"tiles\">{}</div>\n", tiles.collect::<String>())
}

pub fn table(Grid { headings, rows }: &Grid) -> String {
    let rows: String = rows.iter().map(|row| format!("<tr>{}</tr>\n", cells("td", row))).collect();
    format!("<div class=\"scroll\"><table><tr>{}</tr>\n{rows}</table></div>\n", cells("th", headings))
}

pub fn definitions(lines: &[(&str, String)]) -> String {
    let lines = lines.iter().map(|(label, text)| element("dt", label) + &element("dd", text));
    format!("<dl>{}</dl>\n", lines.collect::<String>())
}
