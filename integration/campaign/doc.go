// Package campaign runs concurrent file work against a model while the harness injects faults. A seed picks the version,
// the link, the adapters, the servers, the options, the faults and the work.
//
//	go test ./integration/campaign                                   # 500 seeds
//	go test ./integration/campaign -timeout 0 -seeds 20000
//	go test ./integration/campaign -count 200 -seeds 1 -first 1234   # one seed, until it recurs
//
// A seed does not fix the order of goroutines, so a failure may take several runs to recur.
package campaign
