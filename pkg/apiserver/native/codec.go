package native

import (
	"bufio"
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"

	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

type decodeMode int

const (
	// stored objects were checked when they were written.
	stored decodeMode = iota
	lenient
	// strict reports unknown and repeated fields, beside the object.
	strict
)

// decode fills into from JSON.
func (r *Resource) decode(data []byte, into *Object, mode decodeMode) error {
	*into = Object{}
	var complaints []error
	var seen []string
	err := eachMember(data, func(name string, raw []byte) (err error) {
		if slices.Contains(seen, name) {
			complaints = append(complaints, fmt.Errorf(`duplicate field "%s"`, name))
		} else if len(seen) < maxComplaints {
			seen = append(seen, name)
		}
		var more []error
		switch name {
		case "apiVersion":
			err = json.Unmarshal(raw, &into.APIVersion)
		case "kind":
			err = json.Unmarshal(raw, &into.Kind)
		case "metadata":
			into.ObjectMeta, more, err = decodeMetadata(raw)
		case "spec":
			into.Spec, more, err = r.spec.decode(raw, mode)
		case "status":
			into.Status, more, err = r.status.decode(raw, mode)
		default:
			more = []error{unknownField(name)}
		}
		complaints = append(complaints, more...)
		return err
	})
	switch {
	case err != nil:
		return err
	case into.Kind == "":
		return runtime.NewMissingKindErr(string(data))
	case into.APIVersion == "":
		return runtime.NewMissingVersionErr(string(data))
	case mode == strict && len(complaints) > 0:
		return runtime.NewStrictDecodingError(complaints)
	}
	return nil
}

// maxComplaints keeps the search for repeated members linear.
const maxComplaints = 100

func (s *section) decode(raw []byte, mode decodeMode) (string, []error, error) {
	coerced, complaints, err := s.coerce(raw, mode != stored)
	if err != nil {
		return "", nil, err
	}
	return coerced.text, complaints, nil
}

func decodeMetadata(raw []byte) (metav1.ObjectMeta, []error, error) {
	var metadata metav1.ObjectMeta
	complaints, err := strictjson.UnmarshalStrict(raw, &metadata)
	for _, complaint := range complaints {
		if field, ok := errors.AsType[strictjson.FieldError](complaint); ok {
			field.SetFieldPath("metadata." + field.FieldPath())
		}
	}
	return metadata, complaints, err
}

// eachMember splits a JSON object in one pass. raw is valid only during the call.
func eachMember(data []byte, visit func(name string, raw []byte) error) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return errors.Join(errors.New("the body is not a JSON object"), err)
	}
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		raw, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := visit(name, raw); err != nil {
			return err
		}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("the body goes on after its JSON object")
	}
	return nil
}

// serializer decodes this resource, and encodes it where no formatting is asked for.
type serializer struct {
	// Encoder writes everything else: errors, tables, YAML, indented JSON.
	runtime.Encoder
	resource *Resource
	mode     decodeMode
	yaml     bool
}

func (s serializer) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	object, ok := into.(*Object)
	if !ok {
		object = &Object{}
	}
	var repeated error
	if s.yaml {
		if s.mode == strict {
			_, repeated = yaml.YAMLToJSONStrict(data)
		}
		var err error
		if data, err = yaml.YAMLToJSON(data); err != nil {
			return nil, nil, err
		}
	}
	err := s.resource.decode(data, object, s.mode)
	if err == nil && repeated != nil {
		err = runtime.NewStrictDecodingError([]error{repeated})
	}
	kind := object.GroupVersionKind()
	if err != nil && !runtime.IsStrictDecodingError(err) {
		return nil, &kind, err
	}
	return object, &kind, err
}

// compactJSON copies the sections' text, which encoding/json would scan again.
type compactJSON struct{ runtime.Encoder }

func (compactJSON) Identifier() runtime.Identifier { return "native-json" }

func (e compactJSON) Encode(object runtime.Object, w io.Writer) error {
	switch object := object.(type) {
	case runtime.CacheableObject:
		return object.CacheEncode(e.Identifier(), e.Encode, w)
	case *Object:
		out := bytes.NewBuffer(make([]byte, 0, 1024+len(object.Spec)+len(object.Status)))
		if err := object.writeJSON(out); err != nil {
			return err
		}
		_, err := w.Write(append(out.Bytes(), '\n'))
		return err
	case *List:
		out := bufio.NewWriterSize(w, min(64<<10, (1+len(object.Items))<<12))
		if err := object.writeJSON(out); err != nil {
			return err
		}
		_ = out.WriteByte('\n')
		return out.Flush()
	case *metav1.WatchEvent:
		_, err := w.Write(slices.Concat([]byte(`{"type":"`+object.Type+`","object":`), bytes.TrimSpace(object.Object.Raw), []byte("}\n")))
		return err
	}
	return e.Encoder.Encode(object, w)
}

// negotiator offers what the CRD handler offers: JSON, YAML, and protobuf for metadata alone.
type negotiator []runtime.SerializerInfo

func (r *Resource) newNegotiator() negotiator {
	scheme := apiextensionsapiserver.Scheme
	standard := func(options kubejson.SerializerOptions) runtime.Encoder {
		return kubejson.NewSerializerWithOptions(kubejson.DefaultMetaFactory, scheme, scheme, options)
	}
	compact, asYAML := compactJSON{standard(kubejson.SerializerOptions{})}, standard(kubejson.SerializerOptions{Yaml: true})
	return negotiator{{
		MediaType: runtime.ContentTypeJSON, MediaTypeType: "application", MediaTypeSubType: "json", EncodesAsText: true,
		Serializer:       serializer{compact, r, lenient, false},
		StrictSerializer: serializer{compact, r, strict, false},
		PrettySerializer: serializer{standard(kubejson.SerializerOptions{Pretty: true}), r, lenient, false},
		StreamSerializer: &runtime.StreamSerializerInfo{EncodesAsText: true, Serializer: serializer{compact, r, lenient, false}, Framer: kubejson.Framer},
	}, {
		MediaType: runtime.ContentTypeYAML, MediaTypeType: "application", MediaTypeSubType: "yaml", EncodesAsText: true,
		Serializer:       serializer{asYAML, r, lenient, true},
		StrictSerializer: serializer{asYAML, r, strict, true},
	}, {
		MediaType: runtime.ContentTypeProtobuf, MediaTypeType: "application", MediaTypeSubType: "vnd.kubernetes.protobuf",
		Serializer:       protobuf.NewSerializer(scheme, scheme),
		StrictSerializer: protobuf.NewSerializer(scheme, scheme),
		StreamSerializer: &runtime.StreamSerializerInfo{Serializer: protobuf.NewRawSerializer(scheme, scheme), Framer: protobuf.LengthDelimitedFramer},
	}}
}

func (n negotiator) SupportedMediaTypes() []runtime.SerializerInfo { return n }

func (negotiator) DecoderToVersion(decoder runtime.Decoder, _ runtime.GroupVersioner) runtime.Decoder {
	return decoder
}

func (negotiator) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return versionedEncoder{encoder, version}
}

// versionedEncoder has nothing to convert in a resource with one version. Only
// the API's own types, such as Status, need their kind filled in.
type versionedEncoder struct {
	runtime.Encoder
	version runtime.GroupVersioner
}

func (e versionedEncoder) Encode(object runtime.Object, w io.Writer) error {
	switch object.(type) {
	case *Object, *List, runtime.CacheableObject:
		return e.Encoder.Encode(object, w)
	}
	return apiextensionsapiserver.Codecs.EncoderForVersion(e.Encoder, e.version).Encode(object, w)
}
