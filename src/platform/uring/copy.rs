//! Copies bulk data past the CPU's caches.

/// Below this the destination may well be read again while it is still cached.
#[cfg(target_arch = "x86_64")]
const STREAMING_MIN_BYTES: usize = 128 << 10;

/// An ordinary copy first reads each line that it overwrites, and evicts what is still needed to make room.
#[cfg(target_arch = "x86_64")]
pub fn copy(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    assert_eq!(to.len(), from.len());
    if from.len() < STREAMING_MIN_BYTES {
        return to.copy_from_slice(from);
    }
    // SAFETY: any bytes are a valid vector, and the other way round.
    let (head, vectors, tail) = unsafe { to.align_to_mut::<__m128i>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_vectors, from_tail) = rest.split_at(size_of_val(vectors));
    head.copy_from_slice(from_head);
    for (to, from) in vectors.iter_mut().zip(from_vectors.chunks_exact(size_of::<__m128i>())) {
        // SAFETY: `to` is an aligned vector and `from` has a vector's size. The fence below comes before any read.
        unsafe { _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast())) };
    }
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() };
    tail.copy_from_slice(from_tail);
}

#[cfg(not(target_arch = "x86_64"))]
pub fn copy(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_copy_is_exact_at_every_alignment() {
        let from: Vec<u8> = (0..200_003).map(|at| (at % 251) as u8).collect();
        for shift in 0..17 {
            let mut to = vec![0xFF; from.len() + 34];
            super::copy(&mut to[shift..][..from.len()], &from);
            assert!(to == [&[0xFF; 34][..shift], &from, &[0xFF; 34][shift..]].concat(), "shifted by {shift}");
        }
    }
}
