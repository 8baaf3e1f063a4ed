//! The report as one HTML file. It loads nothing, runs no script, and leaves nothing out.

use berth_crds::names::clip;
use berth_views::qualified_name;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::{InCluster, Policy, Report};
use crate::{
    pages::fleet::totals,
    widgets::{Level, State, callout, counted, empty, facts, number, or_dash, section, table, time},
    words,
};

const STYLE: &str = include_str!("../../assets/console.css");

impl Report<'_> {
    pub fn html(&self) -> String {
        let doubts = self.context.doubts;
        let title = format!("Placement report of {}", self.generated_at.strftime("%Y-%m-%d"));
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (title) }
                    style { (PreEscaped(STYLE)) }
                }
                body.report {
                    main {
                        p.kind { "Berth" }
                        h1 { (title) }
                        (self.summary())
                        (totals(&self.context.overview.fleet, doubts.hides("clusterreports"), doubts.hides("managedclusters")))
                        @if self.policies.is_empty() { (empty("There is no policy.")) }
                        @for (position, policy) in self.policies.iter().enumerate() { (render_policy(position, policy)) }
                        @if !self.clusters.is_empty() { (section("clusters", "Clusters", self.cluster_table())) }
                    }
                }
            }
        };
        // The file may be printed to a terminal.
        Vec::from_iter(document.into_string().split('\n').map(|line| clip(line, usize::MAX))).join("\n") + "\n"
    }

    fn summary(&self) -> Markup {
        let (level, verdict) = if self.healthy {
            (Level::Good, "Nothing needs attention")
        } else {
            (Level::Bad, "Something needs attention")
        };
        html! {
            div.card {
                (facts([
                    ("Made", time(self.generated_at)),
                    ("From", or_dash(self.source)),
                    ("Namespaces", or_dash(self.namespace.unwrap_or("All"))),
                    ("Result", crate::widgets::badge(level, verdict)),
                ]))
            }
            div.callouts {
                @for caveat in &self.caveats { (callout(Level::Neutral, html! { (caveat) }, html! {})) }
                @for pause in self.pauses {
                    (callout(Level::Warning, html! { "Paused by " (pause.name) ": " (pause.reason) }, html! { p { "It applies to " (pause.scope.to_string()) "." } }))
                }
                @for problem in &self.problems {
                    @let name = qualified_name(&problem.namespace, &problem.name);
                    (callout(Level::Warning, html! { (problem.kind) " " (name) " is " (problem.state) }, html! { p { (problem.message) } }))
                }
                @for warning in self.warnings.iter().filter(|warning| !warning.cluster.is_empty()) {
                    (callout(Level::Warning, html! { (warning.reason) ": " (warning.cluster) }, html! { p { (warning.message) } }))
                }
            }
        }
    }

    fn cluster_table(&self) -> Markup {
        let rows = self.clusters.iter().map(|row| {
            [
                or_dash(&row.name),
                row.state.badge(),
                or_dash(&row.set),
                or_dash(&row.agent_version),
                or_dash(&row.message),
            ]
        });
        table("Clusters", &["Cluster", "State", "Set", "Agent", "Why"], rows)
    }
}

fn render_policy(position: usize, policy: &Policy) -> Markup {
    let row = policy.row;
    let name = format!("{} {}", row.kind, qualified_name(&row.namespace, &row.name));
    let observed = |cluster: &InCluster| {
        let figure = |figure: Option<String>| or_dash(&figure.unwrap_or_default());
        [
            or_dash(cluster.name),
            cluster.state.badge(),
            cluster.observed_at.map_or(or_dash(""), time),
            figure(cluster.generation.map(|generation| generation.to_string())),
            or_dash(cluster.mode.unwrap_or_default()),
            figure(cluster.checked.map(number)),
            figure(cluster.exempt.map(number)),
            or_dash(&cluster.message),
        ]
    };
    let exceptions = policy
        .clusters
        .iter()
        .flat_map(|cluster| cluster.exceptions.iter().map(move |finding| (cluster.name, finding)));
    let exceptions = Vec::from_iter(exceptions.map(|(cluster, finding)| {
        [
            or_dash(cluster),
            html! { (finding.kind) " " (qualified_name(&finding.namespace, &finding.name)) },
            or_dash(&finding.node),
            html! { (crate::widgets::badge(Level::of_finding(&finding.type_), &finding.type_)) br; (finding.reason) },
            html! { (finding.message) @if !finding.remedy.is_empty() { br; span.faint { "Remedy: " (finding.remedy) } } },
        ]
    }));
    let unreported =
        policy.clusters.iter().filter(|cluster| row.is_sent_to_agents && cluster.checked.is_none()).count();
    html! {
        section id={ "policy-" (position) } {
            h2 { (name) " " (row.state.badge()) }
            p {
                "Generation " (row.generation) ". Of " (counted(row.selected, "cluster", "clusters")) ": " (number(policy.compliant)) " compliant, "
                (number(policy.non_compliant)) " non-compliant, " (number(policy.unknown)) " unknown."
            }
            @if !row.message.is_empty() { p { (row.message) } }
            h3 { "Declared" }
            div.columns {
                div.card { ul.words { @for sentence in &policy.declared { li { (sentence) } } } }
                pre.card { code { (words::manifest(row)) } }
            }
            h3 { "Observed" }
            @if policy.clusters.is_empty() { (empty("No cluster has this policy.")) } @else {
                @let header = ["Cluster", "State", "Reported", "Generation", "Mode", "Checked", "Exempt", "Why"];
                (table(&format!("Observed for {name}"), &header, policy.clusters.iter().map(observed)))
            }
            @if policy.unnamed_clusters > 0 {
                p.rest { "The hub counts " (counted(policy.unnamed_clusters, "more cluster", "more clusters")) " that it does not name." }
            }
            h3 { "Exceptions" }
            @if unreported > 0 { p { "They are not known for " (counted(unreported, "cluster", "clusters")) " without a report." } }
            @if exceptions.is_empty() { @if unreported == 0 { (empty("None is reported.")) } } @else {
                (table(&format!("Exceptions to {name}"), &["Cluster", "Object", "Node", "Reason", "Why"], exceptions))
            }
            @for cluster in policy.clusters.iter().filter(|cluster| cluster.unlisted_exceptions > 0) {
                p.rest { (cluster.name) " has " (number(cluster.unlisted_exceptions)) " more, which the hub counts and does not list." }
            }
        }
    }
}
