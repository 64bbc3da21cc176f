//! Sorts distinct words, or other small values, in place. Unlike `core`'s sort it does not recurse,
//! and an inconsistent order only leaves the words in some other order.

const SMALL: usize = 16;

/// `words` has at most 2^32 elements.
#[inline(never)]
pub(crate) fn sort<W: Copy>(words: &mut [W], less: impl Fn(W, W) -> bool) {
    // The smaller part is sorted first, so at most one part waits for each halving.
    let mut waiting = heapless::Vec::<(u32, u32, u8), 32>::new();
    let (mut start, mut end) = (0, words.len() as u32);
    let mut splits_left = 2 * (end | 1).ilog2() as u8;
    loop {
        let part = &mut words[start as usize..end as usize];
        if part.len() <= SMALL {
            insertion_sort(part, &less);
        } else if splits_left == 0 {
            heapsort(part, &less);
        } else {
            splits_left -= 1;
            let pivot = start + partition(part, &less) as u32;
            let (left, right) = ((start, pivot), (pivot + 1, end));
            let larger;
            ((start, end), larger) =
                if pivot - start < end - pivot { (left, right) } else { (right, left) };
            let fits = waiting.push((larger.0, larger.1, splits_left)).is_ok();
            debug_assert!(fits);
            continue;
        }
        let Some(next) = waiting.pop() else { return };
        (start, end, splits_left) = next;
    }
}

/// Puts a pivot in its place, with the lesser words before it, and returns that place.
fn partition<W: Copy>(words: &mut [W], less: &impl Fn(W, W) -> bool) -> usize {
    let [a, b, c] = [1, 2, 3].map(|quarter| words.len() / 4 * quarter);
    let (ab, ac) = (less(words[a], words[b]), less(words[a], words[c]));
    let median = match ab == ac {
        false => a,
        true if less(words[b], words[c]) == ab => b,
        true => c,
    };
    let last = words.len() - 1;
    words.swap(median, last);

    // Every word is swapped, so that no branch depends on a comparison.
    let (pivot, mut lesser) = (words[last], 0);
    for position in 0..last {
        let is_less = less(words[position], pivot);
        words.swap(lesser, position);
        lesser += usize::from(is_less);
    }
    words.swap(lesser, last);
    lesser
}

fn insertion_sort<W: Copy>(words: &mut [W], less: &impl Fn(W, W) -> bool) {
    for sorted in 1..words.len() {
        let (word, mut hole) = (words[sorted], sorted);
        while hole > 0 && less(word, words[hole - 1]) {
            words[hole] = words[hole - 1];
            hole -= 1;
        }
        words[hole] = word;
    }
}

fn heapsort<W: Copy>(words: &mut [W], less: &impl Fn(W, W) -> bool) {
    let sift_down = |heap: &mut [W], mut parent: usize| {
        while 2 * parent + 1 < heap.len() {
            let mut child = 2 * parent + 1;
            child += usize::from(child + 1 < heap.len() && less(heap[child], heap[child + 1]));
            if !less(heap[parent], heap[child]) {
                break;
            }
            heap.swap(parent, child);
            parent = child;
        }
    };
    (0..words.len() / 2).rev().for_each(|parent| sift_down(words, parent));
    for end in (1..words.len()).rev() {
        words.swap(0, end);
        sift_down(&mut words[..end], 0);
    }
}
