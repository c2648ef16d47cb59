package policy

// AuditStdout is the value of Config.Audit that means this process's standard output.
const AuditStdout = "-"
