// Package certvars lists the environment variables that tell TLS clients which roots to trust.
package certvars

const (
	// File is read by OpenSSL, Python's ssl, httpx, Go and Ruby, in place of the system's bundle.
	File = "SSL_CERT_FILE"
	// Dirs is a list of OpenSSL's directories of roots.
	Dirs = "SSL_CERT_DIR"
	// Node names roots that Node trusts beside its own.
	Node = "NODE_EXTRA_CA_CERTS"
)

// Bundles returns the variables that each name all the roots of some client. File is the first.
func Bundles() []string {
	return []string{
		File, "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE",
	}
}

// All returns every one of the variables.
func All() []string { return append(Bundles(), Dirs, Node) }
