//! The checks' explanations, for the terminal and as the manual's reference pages.

use super::style::{BOLD, PLAIN, Page, paint};
use crate::checks::{Entry, Registry};
use crate::model::config::Scope;

const NOTICE: &str = "<!-- Generated from agent/core/src/checks by `make docs`. -->";

/// `nodetend explain`: one check in full, or a list if the scope covers several.
pub fn render(registry: &Registry, scope: Option<&Scope>) -> String {
    let mut covered: Vec<_> = registry.entries().iter().collect();
    if let Some(scope) = scope {
        covered.retain(|check| scope.covers(&check.id));
    }
    match covered[..] {
        [check] => in_full(check),
        _ => list(&covered),
    }
}

fn sections(check: &Entry) -> [(&str, &str); 4] {
    let repair = check.repair.as_deref().unwrap_or("None. nodetend only reports this.");
    [
        ("Symptom", &check.symptom),
        ("Cause", &check.cause),
        ("Fix by hand", &check.fix),
        ("Repair", repair),
    ]
}

fn list(checks: &[&Entry]) -> String {
    let mut page = Page::default();
    for check in checks {
        let id = paint(BOLD, format!("{:24}", check.id));
        let title = paint(PLAIN, &check.title);
        let repairable = if check.repair.is_some() { " (repairable)" } else { "" };
        page.line(0, format!("{id} {title}{repairable}"));
    }
    page.0
}

fn in_full(check: &Entry) -> String {
    let mut page = Page::default();
    page.line(0, format!("{}: {}", paint(BOLD, &check.id), paint(PLAIN, &check.title)));
    for (heading, text) in sections(check) {
        page.gap();
        page.line(0, paint(BOLD, heading));
        page.paragraph(2, PLAIN, text);
    }
    page.0
}

/// The files of `docs/checks`, by name.
pub fn reference_pages(registry: &Registry) -> Vec<(String, String)> {
    let mut pages = Vec::new();
    let mut rows = Vec::new();
    for check in registry.entries() {
        pages.push((format!("{}.md", check.id), reference_page(check)));
        let repairable = if check.repair.is_some() { "yes" } else { "" };
        rows.push(format!("| {} | {} | {repairable} |\n", link(&check.id), check.title));
    }
    let index = format!(
        "{NOTICE}\n# Checks\n\n| Check | Finds | Repair |\n|---|---|---|\n{}",
        rows.concat()
    );
    pages.push(("README.md".into(), index));
    pages
}

/// Paragraphs are not wrapped, so that a search for an error text finds it whole.
fn reference_page(check: &Entry) -> String {
    let mut parts = vec![format!("{NOTICE}\n# {}", check.id), format!("{}.", check.title)];
    for (heading, text) in sections(check) {
        parts.push(format!("## {heading}\n\n{text}"));
    }
    if !check.explained_by.is_empty() {
        let causes: Vec<_> = check.explained_by.iter().map(|id| link(id)).collect();
        let causes = causes.join(", ");
        parts.push(format!(
            "## Related\n\nIf one of these fails too, it is the cause: {causes}."
        ));
    }
    parts.join("\n\n") + "\n"
}

fn link(id: &str) -> String {
    format!("[`{id}`]({id}.md)")
}
