//! Pieces of messages.

/// How many names a message lists.
const MAX_LISTED: usize = 40;

/// `a, b, c`, or the first of very many and how many more there are.
pub fn listed(items: impl ExactSizeIterator<Item: ToString>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let first = items.take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}
