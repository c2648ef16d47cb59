package intercept

import (
	"crypto/rand"
	"strings"
)

// minAfterPrefix keeps a placeholder from giving away most of a short password that starts like a key.
const minAfterPrefix = 8

// keyPrefixes say what kind of key a value is. Clients check them, or choose a header by them.
// Each is the same for all of a service's customers, so it is no part of the secret.
var keyPrefixes = [...]string{
	"sk-ant-", "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-ort01-", "sk-ant-admin01-", // Anthropic
	"sk-", "sk-proj-", "sk-svcacct-", "sk-admin-", // OpenAI, and the many that imitate it
	"sk-or-", "sk-or-v1-", // OpenRouter
	"sk-lf-", "pk-lf-", "lsv2_pt_", "lsv2_sk_", // Langfuse, LangSmith
	"gsk_", "xai-", "pplx-", "nvapi-", "r8_", "tvly-", "pcsk_", // Groq, xAI, Perplexity, NVIDIA, Replicate, Tavily, Pinecone
	"hf_", "api_org_", // Hugging Face
	"AIza", "ya29.", // Google
	"xoxb-", "xoxp-", "xoxa-", "xoxe-", "xoxe.xoxb-", "xoxe.xoxp-", "xapp-", "xwfp-", // Slack
	"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", // GitHub
	"glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", // GitLab
	"sk_live_", "sk_test_", "rk_live_", "rk_test_", "pk_live_", "pk_test_", // Stripe, Clerk
	"npm_", "pypi-", "dckr_pat_", // tokens for publishing
	"SG.", "shpat_", "lin_api_", "ntn_", "sntrys_", "sntryu_", // SendGrid, Shopify, Linear, Notion, Sentry
	"dop_v1_", "hvs.", "sbp_", "sb_secret_", // DigitalOcean, Vault, Supabase
}

// newPlaceholder returns what the command gets in place of value. It needs no escaping in a URL.
func newPlaceholder(value string) string { return placeholderFor(value, rand.Text()) }

func placeholderFor(value, mark string) string {
	kept := ""
	for _, prefix := range keyPrefixes {
		if strings.HasPrefix(value, prefix) && len(prefix) > len(kept) && len(value) >= len(prefix)+minAfterPrefix {
			kept = prefix
		}
	}
	return kept + "egressbox-secret-" + mark
}
