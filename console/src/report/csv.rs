//! The report as one table. The column `record` says what a row is about.

use berth_crds::names::clip;
use csv::{QuoteStyle, WriterBuilder};
use serde::Serialize;

use super::document::{InCluster, Policy, Report};
use crate::widgets::State;

/// The most that a cell of Excel holds.
const LONGEST_CELL: usize = 32_000;

/// Text that no spreadsheet takes for a formula, and no terminal for a command.
#[derive(Clone, Default, Serialize)]
struct Cell(String);

impl<T: ToString> From<&T> for Cell {
    fn from(value: &T) -> Self {
        let text = clip(&value.to_string(), LONGEST_CELL);
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        Self(if is_formula { format!("'{text}") } else { text })
    }
}

fn optional(value: Option<impl ToString>) -> Cell {
    value.as_ref().map(Cell::from).unwrap_or_default()
}

#[derive(Clone, Default, Serialize)]
struct Row {
    generated_at: Cell,
    record: &'static str,
    policy_kind: Cell,
    policy_namespace: Cell,
    policy: Cell,
    cluster: Cell,
    state: Cell,
    generation: Cell,
    mode: Cell,
    observed_at: Cell,
    checked: Cell,
    exempt: Cell,
    exceptions: Cell,
    #[serde(rename = "type")]
    type_: Cell,
    reason: Cell,
    kind: Cell,
    namespace: Cell,
    name: Cell,
    node: Cell,
    message: Cell,
    remedy: Cell,
    declared: Cell,
}

impl Report<'_> {
    pub fn csv(&self) -> Result<Vec<u8>, csv::Error> {
        let mut writer = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
        let base = Row { generated_at: (&self.generated_at).into(), ..Row::default() };
        let row = |record, message: &String| Row { record, message: message.into(), ..base.clone() };
        let state = (&if self.healthy { "Healthy" } else { "NeedsAttention" }).into();
        writer.serialize(Row { state, namespace: optional(self.namespace), ..row("report", &self.source.into()) })?;
        self.caveats.iter().try_for_each(|caveat| writer.serialize(row("caveat", caveat)))?;
        for pause in self.pauses {
            let (name, reason) = ((&pause.name).into(), (&pause.reason).into());
            writer.serialize(Row { name, reason, ..row("pause", &pause.scope.to_string()) })?;
        }
        for warning in self.warnings {
            let (cluster, reason) = ((&warning.cluster).into(), (&warning.reason).into());
            writer.serialize(Row { cluster, reason, ..row("warning", &warning.message) })?;
        }
        for problem in &self.problems {
            let [kind, namespace, name, state] =
                [&problem.kind, &problem.namespace, &problem.name, &problem.state].map(Cell::from);
            writer.serialize(Row { kind, namespace, name, state, ..row("problem", &problem.message) })?;
        }
        for known in self.clusters {
            let (cluster, state) = ((&known.name).into(), (&known.state.name()).into());
            writer.serialize(Row { cluster, state, ..row("cluster", &known.message) })?;
        }
        self.policies.iter().flat_map(|policy| policy_rows(policy, &base)).try_for_each(|row| writer.serialize(row))?;
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

fn policy_rows<'a>(policy: &'a Policy, base: &Row) -> impl Iterator<Item = Row> + use<'a> {
    let row = policy.row;
    let base = Row {
        policy_kind: (&row.kind).into(),
        policy_namespace: (&row.namespace).into(),
        policy: (&row.name).into(),
        ..base.clone()
    };
    let own = Row {
        record: "policy",
        state: (&row.state.name()).into(),
        generation: (&row.generation).into(),
        mode: (&row.mode).into(),
        message: (&row.message).into(),
        declared: (&policy.declared.join(" ")).into(),
        ..base.clone()
    };
    let unnamed = (policy.unnamed_clusters > 0).then(|| {
        let message = format!("The hub counts {} more clusters that it does not name.", policy.unnamed_clusters);
        Row { record: "caveat", message: (&message).into(), ..base.clone() }
    });
    [own].into_iter().chain(unnamed).chain(policy.clusters.iter().flat_map(move |cluster| cluster_rows(cluster, &base)))
}

fn cluster_rows(cluster: &InCluster, base: &Row) -> Vec<Row> {
    let base = Row {
        cluster: (&cluster.name).into(),
        state: (&cluster.state.name()).into(),
        generation: optional(cluster.generation),
        mode: optional(cluster.mode),
        observed_at: optional(cluster.observed_at),
        ..base.clone()
    };
    let mut rows = vec![Row {
        record: "observation",
        checked: optional(cluster.checked),
        exempt: optional(cluster.exempt),
        exceptions: optional(cluster.checked.map(|_| cluster.exceptions.len() as u64 + cluster.unlisted_exceptions)),
        message: (&cluster.message).into(),
        ..base.clone()
    }];
    rows.extend(cluster.exceptions.iter().map(|finding| Row {
        record: "exception",
        type_: (&finding.type_).into(),
        reason: (&finding.reason).into(),
        kind: (&finding.kind).into(),
        namespace: (&finding.namespace).into(),
        name: (&finding.name).into(),
        node: (&finding.node).into(),
        message: (&finding.message).into(),
        remedy: (&finding.remedy).into(),
        ..base.clone()
    }));
    if cluster.unlisted_exceptions > 0 {
        let message = format!("The hub does not list {} more exceptions.", cluster.unlisted_exceptions);
        rows.push(Row { record: "caveat", message: (&message).into(), ..base });
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        let cases = [
            ("=1+1", "'=1+1"),
            ("\t@SUM(A1)", "' @SUM(A1)"),
            ("-2", "'-2"),
            ("＋1", "'＋1"),
            ("a=b", "a=b"),
            ("a\n=1", "a =1"),
        ];
        for (text, expected) in cases {
            assert_eq!(Cell::from(&text).0, expected);
        }
    }
}
