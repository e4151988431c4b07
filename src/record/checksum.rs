//! The CRC32C of batches, by the library that is quickest for their size.

use crc_fast::{CrcAlgorithm, Digest};

/// From here on, `crc-fast` takes half the time on a CPU with AVX-512. Below, there is little in it.
const LARGE_BYTES: usize = 4096;

pub fn checksum(bytes: &[u8]) -> u32 {
    extend(0, bytes)
}

/// The checksum of what gave `so_far`, followed by `bytes`.
pub(super) fn extend(so_far: u32, bytes: &[u8]) -> u32 {
    if bytes.len() < LARGE_BYTES {
        return crc32c::crc32c_append(so_far, bytes);
    }
    // A CRC32C is its register inverted.
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!so_far).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_libraries_agree_at_any_length_alignment_and_split() {
        assert_eq!(checksum(b"123456789"), 0xE306_9283);
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(1 << 20).collect();
        for length in (LARGE_BYTES - 2..2 * LARGE_BYTES).chain([noise.len() - 64]) {
            let bytes = &noise[random.usize(..64)..][..length];
            let ((first, second), wanted) = (bytes.split_at(random.usize(..length)), crc32c::crc32c(bytes));
            assert_eq!([checksum(bytes), extend(checksum(first), second)], [wanted; 2], "{length} bytes");
        }
    }
}
