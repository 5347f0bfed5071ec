package inner

type Work struct{ ID uint64 }

func (*Work) Reset() {}
