/** The forms that change the share, or take one. The broker reads the amounts, and explains any refusal. */
import React, { FormEvent, useState } from 'react';

import { notify } from './actions';
import { IClaim, Model } from './model';
import { size } from './words';

export function Resize(props: { model: Model; claim: IClaim; close: () => void }): React.ReactElement {
  const { model, claim, close } = props;
  const [problem, setProblem] = useState('');
  const submit = (body: object) =>
    void model.request('resize', body).then(close, (error: Error) => setProblem(error.message));
  const onSubmit = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    const typed = (name: string) => (new FormData(event.currentTarget).get(name) as string).trim() || null;
    submit({ size: typed('size'), limit: typed('limit') });
  };
  const exactly = (bytes: number) => `${bytes / 1024}KiB`;
  const field = (name: string, label: string, now: number, most: number) => (
    <label>
      <span>
        {label} <span className="gpufrac-detail">up to {size(most)}</span>
      </span>
      <input name={name} placeholder={size(now)} autoComplete="off" />
    </label>
  );
  return (
    <form className="gpufrac-resize" aria-label="Resize the share" onSubmit={onSubmit}>
      {field('size', 'Guarantee', claim.guarantee || claim.awaited, claim.max_guarantee)}
      {field('limit', 'Limit', claim.limit, claim.max_limit)}
      <p className="gpufrac-detail">As 0.25, 25% or 10GiB. Shrinking loses nothing.</p>
      <p role="alert">{problem}</p>
      <div className="gpufrac-buttons">
        <button type="submit">Apply</button>
        <button
          type="button"
          onClick={() => submit({ size: claim.max_guarantee ? exactly(claim.max_guarantee) : null, limit: exactly(claim.max_limit) })}
        >
          Largest
        </button>
      </div>
    </form>
  );
}

export function TakeShare({ model }: { model: Model }): React.ReactElement {
  const [problem, setProblem] = useState('');
  const onSubmit = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    const typed = (new FormData(event.currentTarget).get('size') as string).trim() || '0.25';
    void model.request('resize', { size: typed }).then(
      () => notify('This server has a GPU share now. Restart a kernel to use the GPU in it.', 'success'),
      (error: Error) => setProblem(error.message)
    );
  };
  return (
    <form className="gpufrac-resize" aria-label="Take a share" onSubmit={onSubmit}>
      <label>
        <span>Guarantee</span>
        <input name="size" placeholder="0.25" autoComplete="off" />
      </label>
      <p className="gpufrac-detail">As 0.25, 25% or 10GiB.</p>
      <p role="alert">{problem}</p>
      <div className="gpufrac-buttons">
        <button type="submit">Take a share</button>
      </div>
    </form>
  );
}
