//! Orders the nodes of a graph so that each comes after those that it needs.

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    OnPath,
    Placed,
}

/// Keeps the given order, except that a node's needs move up to just before it.
///
/// The error is a cycle: each of its nodes needs the next, and the last needs the first.
pub(super) fn needs_first(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut marks = vec![Mark::New; needs.len()];
    let mut order = Vec::with_capacity(needs.len());
    // A chain may be as long as the job, which is too deep for the call stack.
    let mut path = Vec::new();
    for root in 0..needs.len() {
        if marks[root] == Mark::New {
            marks[root] = Mark::OnPath;
            path.push((root, needs[root].iter()));
        }
        while let Some((node, unvisited)) = path.last_mut() {
            match unvisited.next().map(|&need| (need, marks[need])) {
                Some((_, Mark::Placed)) => {}
                Some((need, Mark::New)) => {
                    marks[need] = Mark::OnPath;
                    path.push((need, needs[need].iter()));
                }
                Some((need, Mark::OnPath)) => {
                    return Err(path
                        .iter()
                        .map(|&(node, _)| node)
                        .skip_while(|&node| node != need)
                        .collect());
                }
                None => {
                    marks[*node] = Mark::Placed;
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
