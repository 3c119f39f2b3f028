// Package merkle computes Bitcoin's merkle tree.
package merkle

import "github.com/btcsuite/btcd/chainhash/v2"

// Root returns the root over one or more hashes, which it overwrites. An odd hash out is paired
// with itself, so a list with a repeated tail has the same root: unique is false for such a list.
func Root(hashes []chainhash.Hash) (root chainhash.Hash, unique bool) {
	unique = true
	for len(hashes) > 1 {
		for left := 0; left < len(hashes); left += 2 {
			right := min(left+1, len(hashes)-1)
			unique = unique && (left == right || hashes[left] != hashes[right])
			var pair [2 * chainhash.HashSize]byte
			copy(pair[:], hashes[left][:])
			copy(pair[chainhash.HashSize:], hashes[right][:])
			hashes[left/2] = chainhash.DoubleHashH(pair[:])
		}
		hashes = hashes[:(len(hashes)+1)/2]
	}
	return hashes[0], unique
}
