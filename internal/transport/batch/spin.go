package batch

import "time"

// A SpinBudget is how long a reader may keep trying an empty socket before it sleeps. Only what has arrived adds to it,
// so a slow link costs next to no processor time. The zero value is an empty budget.
type SpinBudget struct{ Left time.Duration }

// Earn adds to the budget for the whole Sends that one read has brought. Several at once show that many callers are at
// work, and so that more replies are on their way. Such a burst lasts until the budget is spent.
func (b *SpinBudget) Earn(sends int) {
	if sends >= Min || b.Left > 0 {
		b.Left = min(b.Left+time.Duration(sends)*spinPerReply, maxSpin)
	}
}

// Spend takes d from the budget. It takes at least a nanosecond, so that spinning ends on a stopped clock too.
func (b *SpinBudget) Spend(d time.Duration) { b.Left = max(b.Left-max(d, 1), 0) }
