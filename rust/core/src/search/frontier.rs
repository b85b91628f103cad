//! The open nodes of a branch and bound: best first while they fit in memory, then depth first.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// Default cap on the memory of the heap's nodes, in bytes. Beyond it, the search dives.
pub(super) const DEFAULT_HEAP_BYTES: usize = 32 << 20;

struct Entry<Bound, Node> {
    bound: Bound,
    /// Among equal bounds the newest node is first, which leads toward a solution.
    sequence_number: u64,
    bytes: usize,
    node: Node,
}

pub(super) struct Frontier<Bound, Node> {
    heap: BinaryHeap<Entry<Bound, Node>>,
    /// The overflow of the heap. It is emptied first, so it holds only the siblings of one path.
    stack: Vec<(Bound, Node)>,
    heap_bytes: usize,
    pub max_heap_bytes: usize,
    push_count: u64,
}

impl<Bound: PartialOrd + Copy, Node> Frontier<Bound, Node> {
    pub fn new() -> Self {
        let (heap, stack) = (BinaryHeap::new(), Vec::new());
        Self { heap, stack, heap_bytes: 0, max_heap_bytes: DEFAULT_HEAP_BYTES, push_count: 0 }
    }

    /// Adds a node that owns `bytes` of memory beyond its own size.
    pub fn push(&mut self, bound: Bound, node: Node, bytes: usize) {
        // The entry counts twice, for the heap's spare capacity; 32 bytes are allocator overhead.
        let bytes = bytes + 2 * size_of::<Entry<Bound, Node>>() + 32;
        if self.heap_bytes + bytes > self.max_heap_bytes || !self.stack.is_empty() {
            return self.stack.push((bound, node));
        }
        self.heap_bytes += bytes;
        self.push_count += 1;
        self.heap.push(Entry { bound, sequence_number: self.push_count, bytes, node });
    }

    /// Removes the top of the stack, or else the heap's best node if its bound satisfies `is_open`.
    /// Pruned nodes stay in the heap, where they still count toward [`Self::get_bound`].
    pub fn pop(&mut self, is_open: impl Fn(Bound) -> bool) -> Option<(Bound, Node)> {
        self.stack.pop().or_else(|| {
            self.heap.peek().filter(|entry| is_open(entry.bound))?;
            let entry = self.heap.pop()?;
            self.heap_bytes -= entry.bytes;
            Some((entry.bound, entry.node))
        })
    }

    /// Moves every second node, in order of priority, to a new frontier with the same cap.
    pub fn split_frontier(&mut self) -> Self {
        let mut other = Self {
            max_heap_bytes: self.max_heap_bytes,
            push_count: self.push_count,
            ..Self::new()
        };
        let entries = std::mem::take(&mut self.heap).into_sorted_vec();
        self.heap_bytes = 0;
        let mut is_moved = false;
        for entry in entries.into_iter().rev() {
            is_moved = !is_moved;
            let frontier = if is_moved { &mut other } else { &mut *self };
            frontier.heap_bytes += entry.bytes;
            frontier.heap.push(entry);
        }
        other.stack.extend(self.stack.extract_if(.., |_| {
            is_moved = !is_moved;
            is_moved
        }));
        other
    }

    /// Returns the greatest bound of any node.
    pub fn get_bound(&self) -> Option<Bound> {
        let heap_bound = self.heap.peek().map(|entry| entry.bound);
        find_max_bound(self.stack.iter().map(|(bound, _)| *bound).chain(heap_bound))
    }

    /// Iterates over the nodes in a repeatable but unspecified order.
    pub fn iter_nodes(&self) -> impl Iterator<Item = &Node> {
        self.heap.iter().map(|entry| &entry.node).chain(self.stack.iter().map(|(_, node)| node))
    }
}

pub(super) fn find_max_bound<Bound: PartialOrd>(
    bounds: impl IntoIterator<Item = Bound>,
) -> Option<Bound> {
    bounds.into_iter().reduce(|a, b| if b > a { b } else { a })
}

impl<Bound: PartialOrd, Node> Ord for Entry<Bound, Node> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_bound = self.bound.partial_cmp(&other.bound).unwrap_or(Ordering::Equal);
        by_bound.then(self.sequence_number.cmp(&other.sequence_number))
    }
}

impl<Bound: PartialOrd, Node> PartialOrd for Entry<Bound, Node> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Bound: PartialOrd, Node> PartialEq for Entry<Bound, Node> {
    fn eq(&self, other: &Self) -> bool {
        self.sequence_number == other.sequence_number
    }
}

impl<Bound: PartialOrd, Node> Eq for Entry<Bound, Node> {}

#[cfg(test)]
mod tests {
    use super::*;

    fn pop_nodes_above(frontier: &mut Frontier<f64, char>, cutoff: f64) -> String {
        std::iter::from_fn(|| frontier.pop(|bound| bound > cutoff)).map(|(_, name)| name).collect()
    }

    #[test]
    fn greatest_bound_is_first_and_newest_node_breaks_ties() {
        let mut frontier = Frontier::new();
        for (bound, name) in [(1.0, 'a'), (3.0, 'b'), (3.0, 'c'), (2.0, 'd')] {
            frontier.push(bound, name, 0);
        }
        assert_eq!(pop_nodes_above(&mut frontier, 1.0), "cbd");
        assert_eq!(frontier.get_bound(), Some(1.0));
    }

    #[test]
    fn full_heap_overflows_to_the_stack_which_the_bound_covers() {
        let mut frontier = Frontier::new();
        frontier.push(5.0, 'a', DEFAULT_HEAP_BYTES / 2);
        frontier.push(9.0, 'b', DEFAULT_HEAP_BYTES / 2);
        frontier.push(1.0, 'c', 0);
        assert_eq!(frontier.get_bound(), Some(9.0));
        assert_eq!(pop_nodes_above(&mut frontier, 0.0), "cba");
    }
}
