// Package manual holds the tests that keep README.md and docs/ true: they follow
// every link, compile every Go block and run every command that needs no adapter.
// docs/contributing.md says how to write a page that they can check.
package manual
