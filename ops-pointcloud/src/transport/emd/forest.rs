//! Thinning a plan to a forest, which has fewer flows than there are points.

use tensor_core::Result;

use super::auction::Flow;
use super::list::List;

/// A point's parent in the forest, and the flow between them.
type Link = Option<(u32, u32)>;

/// Shifts mass around each cycle, the way that costs no more, until one of its flows is empty. Only ties leave cycles.
pub(super) fn remove_cycles(flows: &mut List<Flow>, [sources, sinks]: [usize; 2]) -> Result<()> {
    if flows.len() < sources + sinks {
        return Ok(());
    }
    let mut links = List::<Link>::from_fn(sources + sinks, |_| None)?;
    for new in 0..flows.len() {
        let (source, sink) = (flows[new].ends[0] as usize, sources + flows[new].ends[1] as usize);
        make_root(&mut links, source);
        if path(&links, sink).last().is_some_and(|(_, parent, _)| parent == source) {
            // On the way from the sink to the source, flows lose and gain in turn what the new one gains.
            let signed = || path(&links, sink).zip([-1, 1].into_iter().cycle());
            let change: f64 = signed().map(|((.., flow), sign)| sign as f64 * flows[flow].cost).sum();
            let direction: i64 = if flows[new].cost + change < 0.0 { 1 } else { -1 };
            let cycle = || signed().map(|((child, _, flow), sign)| (Some(child), flow, sign)).chain([(None, new, 1)]);
            let losers = cycle().filter(|&(.., sign)| sign != direction);
            let (cut, emptied, _) = losers.min_by_key(|&(_, flow, _)| flows[flow].mass).expect("some flow loses");
            let shift = direction * flows[emptied].mass.cast_signed();
            cycle().for_each(|(_, flow, sign)| flows[flow].mass = flows[flow].mass.strict_add_signed(sign * shift));
            let Some(child) = cut else { continue };
            links[child] = None;
        }
        links[source] = Some((sink as u32, new as u32));
    }
    flows.retain(|flow| flow.mass > 0);
    Ok(())
}

/// The child, the parent and the flow of each link from `point` up to its root.
fn path(links: &[Link], point: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let step = |child: usize| links[child].map(|(parent, flow)| (child, parent as usize, flow as usize));
    std::iter::successors(step(point), move |&(_, parent, _)| step(parent))
}

fn make_root(links: &mut [Link], mut point: usize) {
    let mut reversed = None;
    while let Some((parent, flow)) = std::mem::replace(&mut links[point], reversed) {
        (reversed, point) = (Some((point as u32, flow)), parent as usize);
    }
}
