// Package endtoend has the tests that use the library as a whole, the way a host does.
package endtoend
