//! A graph as boxes and curves. `layout-rs` places them, and the template draws them.

use std::collections::BTreeMap;

use itertools::Itertools;
use layout::core::base::Orientation;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use serde::Serialize;

use crate::case::Verdict;
use crate::ir::ValueId;
use crate::store::Record;

/// A larger graph is shown as text only.
const MOST_BOXES: usize = 60;
const LONGEST_LINE: usize = 48;
/// In pixels, for the page's monospace font.
const CHARACTER: Point = Point { x: 7.3, y: 16.0 };
const PADDING: Point = Point { x: 20.0, y: 12.0 };

#[derive(Serialize)]
struct Label {
    lines: Vec<String>,
    /// The style: `leaf`, `boundary`, `operator`, `guilty` or `needed`.
    class: &'static str,
}

#[derive(Serialize)]
struct Placed {
    #[serde(flatten)]
    label: Label,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

#[derive(Serialize)]
pub struct Drawing {
    /// An SVG `viewBox`.
    view: [f64; 4],
    boxes: Vec<Placed>,
    /// SVG paths.
    edges: Vec<String>,
    /// The positions among a node's operands, where it has several, with their places on the edges.
    numbers: Vec<(String, f64, f64)>,
}

/// Keeps the edges that the layout draws and their labels, and nothing else.
#[derive(Default)]
struct Edges(Vec<Vec<(Point, Point)>>, Vec<(String, f64, f64)>);

impl RenderBackend for Edges {
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        _: (bool, bool),
        _: &StyleAttr,
        _: Option<String>,
        _: &str,
    ) {
        self.0.push(path.to_vec());
    }
    fn draw_rect(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>, _: Option<ClipHandle>) {}
    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}
    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}
    fn draw_text(&mut self, at: Point, text: &str, _: &StyleAttr) {
        self.1.extend((!text.is_empty()).then(|| (text.into(), at.x.round(), at.y.round())));
    }
    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}

/// The first pair is the start and its control point. Each later one is a control point and an end.
fn svg_path(points: &[(Point, Point)]) -> String {
    let commands = ["M", "C", ""].into_iter().chain(["", "S"].into_iter().cycle());
    let points = points.iter().flat_map(|(a, b)| [a, b]);
    commands.zip(points).map(|(command, point)| format!("{command} {:.1} {:.1}", point.x, point.y)).join(" ")
}

fn shortened(line: String) -> String {
    if line.chars().count() > LONGEST_LINE {
        line.chars().take(LONGEST_LINE - 1).chain(['…']).collect()
    } else {
        line
    }
}

/// A box, with the tensors that it defines and those that it reads.
type Wired = (Label, Vec<ValueId>, Vec<ValueId>);

/// The places of the nodes that a finding points at: the guilty one, or else those that reduction left,
/// since the bug needs them all. Quantize and dequantize count only where there is nothing else.
fn marked(record: &Record) -> Vec<usize> {
    let nodes = &record.case.graph.nodes;
    if let Some(guilty) = record.evidence.blamed_node.filter(|at| *at < nodes.len()) {
        return vec![guilty];
    }
    let is_telling = record.is_minimal() && !record.expected.general && record.expected.verdict != Verdict::Rounding;
    let has_operator = nodes.iter().any(|node| !node.op.is_boundary());
    nodes.iter().positions(|node| is_telling && !(has_operator && node.op.is_boundary())).collect()
}

pub fn blamed(record: &Record) -> Vec<&'static str> {
    marked(record).into_iter().map(|at| record.case.graph.nodes[at].op.name()).collect()
}

fn labels(record: &Record) -> Option<Vec<Wired>> {
    let (graph, types, marked) = (&record.case.graph, record.case.types().ok()?, marked(record));
    let mark = if record.evidence.blamed_node.is_some() { "guilty" } else { "needed" };
    let label = |class, head: String, values: &[ValueId]| {
        let lines = [head].into_iter().chain(values.iter().map(|value| format!("{value}: {}", types[*value])));
        Label { lines: lines.map(shortened).collect(), class }
    };
    let inputs = graph.inputs.iter().map(|input| ("input", input.id));
    let leaves = inputs.chain(graph.constants.iter().map(|constant| ("constant", constant.id)));
    // The layout keeps this order where it can.
    let leaves =
        leaves.sorted_by_key(|(_, id)| graph.nodes.iter().flat_map(|node| &node.inputs).position(|own| own == id));
    let leaves = leaves.map(|(kind, id)| (label("leaf", kind.into(), &[id]), vec![id], vec![]));
    let nodes = graph.nodes.iter().enumerate().map(|(at, node)| {
        let class = if node.op.is_boundary() { "boundary" } else { "operator" };
        let attributes = node.op.chosen().into_iter().map(|(key, value)| format!(" {key}={value}")).join("");
        let head = format!("{}{attributes}", node.op.name());
        (
            label(if marked.contains(&at) { mark } else { class }, head, &node.outputs),
            node.outputs.clone(),
            node.inputs.clone(),
        )
    });
    Some(leaves.chain(nodes).collect_vec()).filter(|labels| (1..=MOST_BOXES).contains(&labels.len()))
}

pub fn draw(record: &Record) -> Option<Drawing> {
    let (mut graph, mut owners, mut handles) = (VisualGraph::new(Orientation::TopToBottom), BTreeMap::new(), vec![]);
    for (label, defined, read) in labels(record)? {
        let longest = label.lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
        let size = Point::new(longest as f64 * CHARACTER.x, label.lines.len() as f64 * CHARACTER.y).add(PADDING);
        let handle = graph.add_node(Element::create(
            ShapeKind::new_box(""),
            StyleAttr::simple(),
            Orientation::LeftToRight,
            size,
        ));
        for value in read.iter().unique() {
            let positions = (1..).zip(&read).filter(|(_, own)| *own == value && read.len() > 1).map(|(at, _)| at);
            graph.add_edge(Arrow::simple(&positions.format(",").to_string()), owners[value], handle);
        }
        owners.extend(defined.into_iter().map(|value| (value, handle)));
        handles.push((label, handle));
    }
    let mut edges = Edges::default();
    graph.do_it(false, false, false, &mut edges);
    let place = |(label, handle)| {
        let (low, high) = graph.pos(handle).bbox(false);
        Placed { label, x: low.x.round(), y: low.y.round(), width: (high.x - low.x).round(), height: high.y - low.y }
    };
    let boxes = handles.into_iter().map(place).collect_vec();
    let corners = boxes.iter().flat_map(|b| [(b.x, b.y), (b.x + b.width, b.y + b.height)]);
    let corners = corners.chain(edges.0.iter().flatten().map(|(_, end)| (end.x, end.y)));
    let corners = corners.chain(edges.1.iter().map(|(_, x, y)| (x + CHARACTER.y, *y)));
    let (left, right) = corners.clone().map(|corner| corner.0).minmax().into_option()?;
    let (top, bottom) = corners.map(|corner| corner.1).minmax().into_option()?;
    let view = [left - 4.0, top - 4.0, right - left + 8.0, bottom - top + 8.0].map(f64::round);
    Some(Drawing { view, boxes, edges: edges.0.iter().map(|edge| svg_path(edge)).collect(), numbers: edges.1 })
}
