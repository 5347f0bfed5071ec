// Package proptest holds the tests that check the simulator as a whole: properties
// of its transports under random work and random faults, its behaviour at
// scale, and fuzzers for the device nodes that need a fabric behind them.
//
// A property draws a plan (plan_test.go) and runs it through the verbs API in
// virtual time (run_test.go). Each completion and every byte of memory is held
// against a model that knows nothing of packets (model_test.go, inbox_test.go).
//
// hack/soak runs the properties for long, with fresh seeds.
package proptest
